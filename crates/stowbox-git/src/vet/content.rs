//! Looks inside the files that new commits add, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use memchr::memmem;

use super::history::{Change, Commit, Entry, Object, read_objects};
use crate::process::{Job, records, terminated};
use crate::{Injected, Oid, Policy, Reason, Result, RunRepo};

const WINDOW: u64 = 1 << 20;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
const MAX_LFS_POINTER: u64 = 1024;
/// Shorter text, such as `{}`, is not recognisably ours.
const MIN_INJECTED_FILE: usize = 32;
const MIN_INJECTED_LINE: usize = 12;

#[derive(Default)]
struct Findings {
    too_large: bool,
    lfs_pointer: bool,
    /// Positions in [`Policy::secret_values`].
    secrets: BTreeSet<usize>,
    /// The file is a copy of an injected one, or an edited version at the same path.
    injected: bool,
}

/// What is known of the files that some commits touch.
#[derive(Default)]
pub(super) struct Contents {
    findings: BTreeMap<Oid, Findings>,
    /// What the remote already has at each touched path.
    originals: BTreeMap<Vec<u8>, Option<Entry>>,
    /// The same by object. Moving such a file adds nothing to the remote.
    published: BTreeSet<Oid>,
    /// For each new file, the injected ones at whose path it stands.
    replaced: BTreeMap<Oid, Vec<Injected>>,
    lfs_paths: BTreeSet<Vec<u8>>,
}

impl Contents {
    pub(super) fn read(repo: &RunRepo, commits: &[Commit], policy: &Policy) -> Result<Self> {
        let changes = || commits.iter().flat_map(|commit| &commit.changes);
        let mut contents = Self::default();
        for change in changes() {
            contents.originals.entry(change.path.clone()).or_insert_with(|| change.old.clone());
        }
        contents.published = contents.originals.values().flatten().map(|e| e.oid.clone()).collect();
        let added: Vec<(&[u8], &Oid)> = changes()
            .filter_map(|change| Some((&change.path[..], change.new.as_ref()?)))
            .filter(|(_, new)| !new.is_submodule() && !contents.published.contains(&new.oid))
            .map(|(path, new)| (path, &new.oid))
            .collect();
        for (path, oid) in &added {
            let here = policy.injected.iter().filter(|file| file.path.as_str().as_bytes() == *path);
            contents.replaced.entry((*oid).clone()).or_default().extend(here.cloned());
        }
        contents.scan(repo, added.iter().map(|(_, oid)| (*oid).clone()).collect(), policy)?;

        // A value that the file held before, such as a test login, is not leaked by editing it.
        let suspects = added.iter().filter(|(_, oid)| !contents.findings[*oid].secrets.is_empty());
        let originals = suspects.filter_map(|(path, _)| contents.original(path).cloned()).collect();
        contents.scan(repo, originals, policy)?;

        contents.lfs_paths = lfs_tracked(repo, added.iter().map(|(path, _)| *path).collect())?;
        Ok(contents)
    }

    fn original(&self, path: &[u8]) -> Option<&Oid> {
        self.originals.get(path)?.as_ref().filter(|old| !old.is_submodule()).map(|old| &old.oid)
    }

    fn scan(&mut self, repo: &RunRepo, blobs: BTreeSet<Oid>, policy: &Policy) -> Result<()> {
        read_objects(repo, &Vec::from_iter(blobs), |blob| {
            let replaced = self.replaced.get(blob.oid).map_or(&[][..], Vec::as_slice);
            self.findings.insert(blob.oid.clone(), examine(blob, replaced, policy)?);
            Ok(())
        })
    }

    /// Why `change` may not reach the remote.
    pub(super) fn offence(&self, change: &Change, policy: &Policy) -> Option<Reason> {
        let restricted = policy.restriction(&change.path);
        let Some(new) = &change.new else { return restricted };
        if self.originals[&change.path].is_none() && policy.reveals_secret(&change.path) {
            return Some(Reason::Secret);
        }
        if self.published.contains(&new.oid) {
            return restricted;
        }
        if new.is_submodule() {
            return Some(Reason::Submodule);
        }
        let found = &self.findings[&new.oid];
        let before = self.original(&change.path).and_then(|oid| self.findings.get(oid));
        if found.injected {
            Some(Reason::Injected)
        } else if found
            .secrets
            .iter()
            .any(|secret| before.is_none_or(|b| !b.secrets.contains(secret)))
        {
            Some(Reason::Secret)
        } else if found.lfs_pointer || self.lfs_paths.contains(&change.path) {
            Some(Reason::Lfs)
        } else if found.too_large {
            Some(Reason::TooLarge)
        } else {
            restricted
        }
    }
}

fn examine(blob: Object<'_>, replaced: &[Injected], policy: &Policy) -> io::Result<Findings> {
    if blob.size > policy.max_file_size {
        return Ok(Findings { too_large: true, ..Findings::default() });
    }
    let mut window = Vec::new();
    blob.content.take(WINDOW).read_to_end(&mut window)?;
    let is_copy = |file: &Injected| {
        let size = file.content.len();
        size >= MIN_INJECTED_FILE && size as u64 == blob.size && file.content.starts_with(&window)
    };
    let mut found = Findings {
        lfs_pointer: blob.size < MAX_LFS_POINTER && window.starts_with(LFS_POINTER),
        injected: policy.injected.iter().any(is_copy)
            || replaced.iter().any(|f| shares_text(f, &window)),
        ..Findings::default()
    };
    // Windows overlap, so that no value can hide across the border of two.
    let Some(overlap) = policy.secret_values().map(<[u8]>::len).max() else { return Ok(found) };
    loop {
        let hits =
            policy.secret_values().enumerate().filter(|(_, v)| memmem::find(&window, v).is_some());
        found.secrets.extend(hits.map(|(position, _)| position));
        window.drain(..window.len().saturating_sub(overlap));
        if blob.content.take(WINDOW).read_to_end(&mut window)? == 0 {
            return Ok(found);
        }
    }
}

fn shares_text(file: &Injected, text: &[u8]) -> bool {
    let lines = file.content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| line.len() >= MIN_INJECTED_LINE);
    file.content == text || lines.any(|line| memmem::find(text, line).is_some())
}

/// Those of `paths` that the attributes at the run's start give to Git LFS.
fn lfs_tracked(repo: &RunRepo, paths: BTreeSet<&[u8]>) -> Result<BTreeSet<Vec<u8>>> {
    let Some(start) = repo.source().start().filter(|_| !paths.is_empty()) else {
        return Ok(BTreeSet::new());
    };
    let search =
        ["grep", "-q", "-F", "filter=lfs", start.as_str(), "--", ":(glob)**/.gitattributes"];
    if !repo.git(&search).test()? {
        return Ok(BTreeSet::new());
    }
    let index = repo.dir.join("attributes-index");
    // Only one operation runs at a time, so a lock is a killed one's.
    let _ = std::fs::remove_file(index.with_extension("lock"));
    repo.git(&["read-tree", start.as_str()]).env("GIT_INDEX_FILE", &index).run()?;
    let ask = repo.git(&["check-attr", "--cached", "--stdin", "-z", "filter"]);
    let answer = ask.env("GIT_INDEX_FILE", &index).feed(terminated(paths))?;
    let fields: Vec<_> = records(&answer).collect();
    Ok(fields
        .chunks_exact(3)
        .filter(|triple| triple[2] == b"lfs")
        .map(|triple| triple[0].to_vec())
        .collect())
}
