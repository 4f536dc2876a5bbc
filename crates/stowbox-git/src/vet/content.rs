//! Looks inside the files that new commits add, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use memchr::memmem;

use super::history::{Change, Commit, Entry, read_objects};
use super::{LfsSupply, gitmodules};
use crate::error::At;
use crate::lfs::{MAX_CONTENT, Pointer};
use crate::{Injected, Oid, Policy, Reason, Result, RunRepo, Withheld};

const WINDOW: u64 = 1 << 20;
/// Shorter text, such as `{}`, is not recognisably ours.
const MIN_INJECTED_FILE: usize = 32;
const MIN_INJECTED_LINE: usize = 12;

#[derive(Default)]
struct Findings {
    too_large: bool,
    is_empty: bool,
    /// The LFS content that the file stands for. The other findings cover that too.
    pointer: Option<Pointer>,
    /// Why the remote would lack that content.
    dangling: Option<Reason>,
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
    /// New submodule pointers, by path, to commits that the submodule's remote has.
    sound_pointers: BTreeSet<(Vec<u8>, Oid)>,
    unsafe_gitmodules: BTreeSet<Oid>,
}

impl Contents {
    pub(super) fn read(
        repo: &RunRepo,
        commits: &[Commit],
        tips: &[&Oid],
        policy: &Policy,
        lfs: &dyn LfsSupply,
    ) -> Result<Self> {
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
        contents.scan(repo, added.iter().map(|(_, oid)| (*oid).clone()).collect(), policy, lfs)?;

        // A value that the file held before, such as a test login, is not leaked by editing it.
        let suspects = added.iter().filter(|(_, oid)| !contents.findings[*oid].secrets.is_empty());
        let originals = suspects.filter_map(|(path, _)| contents.original(path).cloned()).collect();
        contents.scan(repo, originals, policy, lfs)?;

        // A path that the agent took out of LFS may hold plain content.
        let plain = added.iter().filter(|(_, oid)| contents.findings[*oid].pointer.is_none());
        contents.lfs_paths = plain.map(|(path, _)| path.to_vec()).collect();
        for commit in repo.source().start().into_iter().chain(tips.iter().copied()) {
            contents.lfs_paths = repo.lfs_tracked(commit, &contents.lfs_paths)?;
        }

        for change in changes() {
            if gitmodules::is_unsafe(repo, change)? {
                contents.unsafe_gitmodules.extend(change.new.iter().map(|new| new.oid.clone()));
            }
        }
        for submodule in repo.submodules()? {
            let here = changes().filter(|change| change.path == submodule.place.path.as_bytes());
            let moves = here.filter_map(|change| Some((&change.path, change.new.as_ref()?)));
            let sound = moves.filter(|(_, new)| submodule.has_published([&new.oid]));
            contents
                .sound_pointers
                .extend(sound.map(|(path, new)| (path.clone(), new.oid.clone())));
        }
        Ok(contents)
    }

    fn original(&self, path: &[u8]) -> Option<&Oid> {
        self.originals.get(path)?.as_ref().filter(|old| !old.is_submodule()).map(|old| &old.oid)
    }

    fn scan(
        &mut self,
        repo: &RunRepo,
        blobs: BTreeSet<Oid>,
        policy: &Policy,
        lfs: &dyn LfsSupply,
    ) -> Result<()> {
        let replaced = |blob: &Oid| self.replaced.get(blob).map_or(&[][..], Vec::as_slice);
        let mut findings = BTreeMap::new();
        read_objects(repo, &Vec::from_iter(blobs), |blob| {
            let mut found =
                Findings { too_large: blob.size > policy.max_file_size, ..Findings::default() };
            if !found.too_large {
                found = examine(blob.content, blob.size, replaced(blob.oid), policy)?;
            }
            findings.insert(blob.oid.clone(), found);
            Ok(())
        })?;

        let pointers = findings.values().filter_map(|found| found.pointer.as_ref());
        let wanted: BTreeSet<_> = pointers.filter(|pointer| pointer.size <= MAX_CONTENT).collect();
        lfs.bring(&wanted)?;
        // The rest may be old content that the remote has. What does not arrive is dangling.
        let _ = repo.download(wanted);
        for (blob, found) in &mut findings {
            let Some(pointer) = &found.pointer else { continue };
            found.too_large = pointer.size > MAX_CONTENT;
            let Some(mut content) = repo.content(pointer) else {
                found.dangling = Some(Reason::LfsMissing);
                continue;
            };
            let inner = examine(&mut content, pointer.size, replaced(blob), policy).at(&repo.dir)?;
            found.secrets.extend(inner.secrets);
            found.injected |= inner.injected;
            found.dangling = lfs.obstacle().filter(|_| !repo.published_content().has(pointer));
        }
        self.findings.append(&mut findings);
        Ok(())
    }

    /// Why `change` may not reach the remote.
    pub(super) fn offence(&self, change: &Change, policy: &Policy) -> Option<Withheld> {
        let reason = self.reason(change, policy)?;
        Some(Withheld::new(policy.show(&change.path), reason))
    }

    fn reason(&self, change: &Change, policy: &Policy) -> Option<Reason> {
        let restricted = policy.restriction(&change.path);
        let Some(new) = &change.new else { return restricted };
        if self.originals[&change.path].is_none() && policy.reveals_secret(&change.path) {
            return Some(Reason::Secret);
        }
        if self.unsafe_gitmodules.contains(&new.oid) {
            return Some(Reason::UnsafeGitmodules);
        }
        if self.published.contains(&new.oid) {
            return restricted;
        }
        if new.is_submodule() {
            let is_sound = self.sound_pointers.contains(&(change.path.clone(), new.oid.clone()));
            return if is_sound { restricted } else { Some(Reason::Submodule) };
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
        } else if self.lfs_paths.contains(&change.path) && !found.is_empty && !new.is_link() {
            Some(Reason::Lfs)
        } else if found.too_large {
            Some(Reason::TooLarge)
        } else {
            restricted.or(found.dangling)
        }
    }
}

fn examine(
    content: &mut dyn Read,
    size: u64,
    replaced: &[Injected],
    policy: &Policy,
) -> io::Result<Findings> {
    let mut window = Vec::new();
    content.take(WINDOW).read_to_end(&mut window)?;
    let is_copy = |file: &Injected| {
        let length = file.content.len();
        length >= MIN_INJECTED_FILE && length as u64 == size && file.content.starts_with(&window)
    };
    let mut found = Findings {
        is_empty: size == 0,
        pointer: Pointer::parse(&window),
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
        if content.take(WINDOW).read_to_end(&mut window)? == 0 {
            return Ok(found);
        }
    }
}

fn shares_text(file: &Injected, text: &[u8]) -> bool {
    let lines = file.content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| line.len() >= MIN_INJECTED_LINE);
    file.content == text || lines.any(|line| memmem::find(text, line).is_some())
}
