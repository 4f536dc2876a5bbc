//! The entries of a tree or an index, as git lists and reads them.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::Oid;
use crate::names::Format;
use crate::text::{records, terminated};

/// A file, link or submodule in a tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) mode: String,
    pub(crate) oid: Oid,
}

impl Entry {
    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }

    pub(crate) fn is_link(&self) -> bool {
        self.mode == "120000"
    }
}

/// All the entries of a tree, by their paths.
pub(crate) type Entries = BTreeMap<Vec<u8>, Entry>;

/// Returns whether any of `paths` lies in `folder`.
pub(crate) fn holds<T>(paths: &BTreeMap<Vec<u8>, T>, folder: &[u8]) -> bool {
    let start = [folder, b"/"].concat();
    paths.range(start.clone()..).next().is_some_and(|(path, _)| path.starts_with(&start))
}

/// Reads the output of `git ls-tree -r -z`, whose records are `MODE TYPE OID\tPATH`.
pub(crate) fn parse(listing: &[u8]) -> Option<Entries> {
    let entry = |record: &[u8]| {
        let tab = memchr::memchr(b'\t', record)?;
        let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
        let (mode, oid) = (fields.next()?.to_owned(), Oid::parse(fields.nth(1)?)?);
        Some((record[tab + 1..].to_vec(), Entry { mode, oid }))
    };
    records(listing).map(entry).collect()
}

/// The input that makes `git update-index -z --index-info` set each path, or remove it for `None`.
pub(crate) fn index_info<'a>(
    format: Format,
    updates: impl IntoIterator<Item = (&'a [u8], Option<&'a Entry>)>,
) -> io::Cursor<Vec<u8>> {
    let mut updates = Vec::from_iter(updates);
    // Removals go first, since a file may take the place of a removed folder.
    updates.sort_by_key(|(_, entry)| entry.is_some());
    terminated(updates.into_iter().map(|(path, entry)| {
        let start = match entry {
            Some(Entry { mode, oid }) => format!("{mode} {oid}\t"),
            None => format!("0 {}\t", format.zero()),
        };
        [start.as_bytes(), path].concat()
    }))
}

/// Reads the output of `git check-attr -z` as each path with an attribute and its value, leaving
/// out the attributes that are not set.
pub(crate) fn attributes(answer: &[u8]) -> Vec<[&[u8]; 3]> {
    let fields: Vec<_> = answer.split(|byte| *byte == 0).collect();
    let triples = fields.as_chunks::<3>().0.iter().copied();
    triples.filter(|[.., value]| !matches!(*value, b"unspecified" | b"unset")).collect()
}

/// Returns the paths that have a filter other than Git LFS, each with the filter's name.
pub(crate) fn filters(answer: &[u8]) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let all = attributes(answer).into_iter();
    all.filter(|[_, name, value]| *name == b"filter" && !matches!(*value, b"lfs" | b"set" | b""))
        .map(|[path, _, value]| (path.to_vec(), value.to_vec()))
        .collect()
}
