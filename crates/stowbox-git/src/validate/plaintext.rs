//! The plaintext of filtered files, which is secret at any path.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use crate::objects::read_objects;
use crate::secrets::{Kind, Values, distinctive_parts};
use crate::{Oid, Policy, Result, RunRepo, gitdir};

/// The file in a run's repository that holds an in-place folder's filtered files from the start.
pub(crate) const INITIAL_PLAINTEXTS: &str = "filtered-files";
/// Memory limits, for all files and for one. Only the start of a larger file is compared.
const MAX_TOTAL: usize = 4 << 20;
const MAX_FILE: usize = 256 << 10;

/// A version of a file that has a filter.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Plaintext {
    pub(crate) path: Vec<u8>,
    pub(crate) content: Vec<u8>,
    /// The clean filter's output, or empty if that is unknown.
    pub(crate) cleaned: Vec<u8>,
}

impl Plaintext {
    /// Returns how many bytes to read of each file, if there are `files` of them.
    pub(crate) fn limit(files: usize) -> usize {
        (MAX_TOTAL / files.max(1)).clamp(256, MAX_FILE)
    }

    /// Reads records of a path and two lengths, each ended by NUL, and then the two texts.
    pub(crate) fn parse(mut records: &[u8]) -> Vec<Self> {
        let next = || {
            let mut fields = records.splitn(4, |byte| *byte == 0);
            let path = fields.next()?.to_vec();
            let mut length = || str::from_utf8(fields.next()?).ok()?.parse::<usize>().ok();
            let (first, second) = (length()?, length()?);
            let (content, rest) = fields.next()?.split_at_checked(first)?;
            let (cleaned, rest) = rest.split_at_checked(second)?;
            records = rest;
            Some(Self { path, content: content.to_vec(), cleaned: cleaned.to_vec() })
        };
        std::iter::from_fn(next).collect()
    }

    /// Returns the record that [`Self::parse`] reads.
    pub(crate) fn to_record(&self) -> Vec<u8> {
        let lengths = format!("\0{}\0{}\0", self.content.len(), self.cleaned.len());
        [&self.path[..], lengths.as_bytes(), &self.content, &self.cleaned].concat()
    }

    /// Returns the distinctive text that is in the plaintext and not in the blob.
    fn hidden_parts(&self) -> BTreeSet<Vec<u8>> {
        let mut parts = distinctive_parts(&self.path, &self.content);
        if !self.cleaned.is_empty() {
            // Reading from memory cannot fail.
            let _ = Values::new(parts.iter()).scan(&mut &self.cleaned[..], |it| {
                parts.remove(it);
            });
        }
        parts
    }
}

/// Adds the distinctive text of `files` to the policy's secrets, unless a blob of the remote has
/// it.
///
/// Each group of `published` is read only if the earlier groups leave any text.
pub(super) fn add_secrets(
    repo: &RunRepo,
    files: &BTreeSet<Plaintext>,
    published: [Vec<Oid>; 2],
    policy: &Policy,
) -> Result<()> {
    let mut parts = BTreeMap::new();
    for file in files {
        parts.extend(file.hidden_parts().into_iter().map(|part| (part, &file.path)));
    }
    for blobs in published {
        if parts.is_empty() {
            break;
        }
        let values = Values::new(parts.keys());
        read_objects(repo, &blobs, |blob| {
            values.scan(blob.content, |part| {
                parts.remove(part);
            })
        })?;
    }
    for (part, path) in parts {
        policy.secrets.add(&kind(path), [part]);
    }
    Ok(())
}

/// Returns those of `blobs` that are exactly one of `files`, however ordinary its lines are.
pub(super) fn copies(
    repo: &RunRepo,
    files: &BTreeSet<Plaintext>,
    blobs: &[Oid],
) -> Result<BTreeMap<Oid, Kind>> {
    let telling = files.iter().filter(|file| file.content.iter().any(u8::is_ascii_alphanumeric));
    let paths: BTreeMap<_, _> = telling.map(|file| (&file.content, &file.path)).collect();
    let mut copies = BTreeMap::new();
    read_objects(repo, if paths.is_empty() { &[] } else { blobs }, |blob| {
        let mut content = Vec::new();
        blob.content.take(MAX_FILE as u64 + 1).read_to_end(&mut content)?;
        copies.extend(paths.get(&content).map(|path| (blob.oid.clone(), kind(path))));
        Ok(())
    })?;
    Ok(copies)
}

pub(super) fn kind(path: &[u8]) -> Kind {
    Kind::Filtered(String::from_utf8_lossy(path).into_owned())
}

impl RunRepo {
    /// Returns the filtered files of an in-place run's folder, as they were at the start.
    pub(super) fn initial_plaintexts(&self) -> Result<Vec<Plaintext>> {
        Ok(Plaintext::parse(
            &gitdir::read_if_present(&self.dir.join(INITIAL_PLAINTEXTS))?.unwrap_or_default(),
        ))
    }
}
