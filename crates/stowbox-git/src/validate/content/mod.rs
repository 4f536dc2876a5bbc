//! Scans the files that new commits add, in bounded memory.

mod secret_hits;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use memchr::memmem;

use self::secret_hits::SecretHits;
pub(super) use self::secret_hits::withheld;
use super::gitmodules;
use super::history::{Change, Commit};
use super::source::ContentSource;
use crate::error::At;
use crate::lfs::{MAX_CONTENT, Pointer};
use crate::objects::read_objects;
use crate::secrets::EnvFile;
use crate::tree::Entry;
use crate::{Injected, Oid, Policy, Reason, Result, RunRepo, Withheld};

const WINDOW: u64 = 1 << 20;
/// The shortest injected file that is recognised. Shorter text, such as `{}`, could be anyone's.
const MIN_INJECTED_FILE: usize = 32;
const MIN_INJECTED_LINE: usize = 12;

#[derive(Default)]
struct BlobInfo {
    too_large: bool,
    is_empty: bool,
    /// The file's LFS pointer. The other fields then cover the LFS content too.
    pointer: Option<Pointer>,
    /// Why the remote would lack that content.
    dangling: Option<Reason>,
    /// The file is a copy of an injected one, or an edited version at the same path.
    injected: bool,
}

/// What is known of the files that some commits touch.
#[derive(Default)]
pub(super) struct Contents {
    findings: BTreeMap<Oid, BlobInfo>,
    /// What the remote already has at each touched path.
    originals: BTreeMap<Vec<u8>, Option<Entry>>,
    /// The blobs of `originals`. Moving such a file adds nothing to the remote.
    published: BTreeSet<Oid>,
    /// For each new blob, the injected files that have its path.
    replaced: BTreeMap<Oid, Vec<Injected>>,
    /// For each new blob, the kind of `.env` file that its path makes it, if any.
    env_files: BTreeMap<Oid, Option<EnvFile>>,
    secret_hits: SecretHits,
    lfs_paths: BTreeSet<Vec<u8>>,
    /// New submodule pointers, by path, to commits that the submodule's remote has.
    published_gitlinks: BTreeSet<(Vec<u8>, Oid)>,
    unsafe_gitmodules: BTreeSet<Oid>,
}

impl Contents {
    pub(super) fn read(
        repo: &RunRepo,
        commits: &[Commit],
        tips: &[&Oid],
        policy: &Policy,
        lfs: &dyn ContentSource,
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
            let env_file = contents.env_files.entry((*oid).clone()).or_default();
            *env_file = EnvFile::at(path).max(*env_file);
        }
        contents.scan(repo, added.iter().map(|(_, oid)| (*oid).clone()).collect(), policy, lfs)?;

        let new: BTreeSet<_> = commits.iter().map(|commit| &commit.oid).collect();
        let parents = commits.iter().flat_map(|commit| &commit.parents);
        let bases = parents.filter(|it| !new.contains(it)).chain(repo.source().start()).collect();
        let original = |path: &[u8]| {
            contents.originals[path].as_ref().filter(|old| !old.is_submodule()).map(|old| &old.oid)
        };
        let versions: Vec<_> =
            added.iter().map(|&(path, oid)| (path, oid, original(path))).collect();
        contents.secret_hits.compare(repo, &versions, &bases, policy)?;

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
            let here = changes().filter(|change| change.path == submodule.entry.path.as_bytes());
            let moves = here.filter_map(|change| Some((&change.path, change.new.as_ref()?)));
            let published = moves.filter(|(_, new)| submodule.has_published([&new.oid]));
            contents
                .published_gitlinks
                .extend(published.map(|(path, new)| (path.clone(), new.oid.clone())));
        }
        Ok(contents)
    }

    fn scan(
        &mut self,
        repo: &RunRepo,
        blobs: BTreeSet<Oid>,
        policy: &Policy,
        lfs: &dyn ContentSource,
    ) -> Result<()> {
        let replaced = |blob: &Oid| self.replaced.get(blob).map_or(&[][..], Vec::as_slice);
        let mut examine = |blob: &Oid, content: &mut dyn Read, size| {
            let mut start = Vec::new();
            content.take(WINDOW).read_to_end(&mut start)?;
            self.secret_hits.scan(blob, &mut start.chain(content), self.env_files[blob], policy)?;
            io::Result::Ok(examine_start(&start, size, replaced(blob), policy))
        };
        let mut findings = BTreeMap::new();
        read_objects(repo, &Vec::from_iter(blobs), |blob| {
            let mut found =
                BlobInfo { too_large: blob.size > policy.max_file_size, ..BlobInfo::default() };
            if !found.too_large {
                found = examine(blob.oid, blob.content, blob.size)?;
            }
            findings.insert(blob.oid.clone(), found);
            Ok(())
        })?;

        let pointers = findings.values().filter_map(|found| found.pointer.as_ref());
        let wanted: BTreeSet<_> = pointers.filter(|pointer| pointer.size <= MAX_CONTENT).collect();
        lfs.import_lfs(&wanted)?;
        // The rest may be old content that the remote has. A pointer whose download fails is
        // dangling.
        let _ = repo.download(wanted);
        for (blob, found) in &mut findings {
            let Some(pointer) = &found.pointer else { continue };
            found.too_large = pointer.size > MAX_CONTENT;
            let Some(mut content) = repo.content(pointer) else {
                found.dangling = Some(Reason::LfsMissing);
                continue;
            };
            let inner = examine(blob, &mut content, pointer.size).at(&repo.dir)?;
            found.injected |= inner.injected;
            found.dangling =
                lfs.upload_failure().filter(|_| !repo.published_content().has(pointer));
        }
        self.findings.append(&mut findings);
        Ok(())
    }

    /// Returns why `change` may not be pushed.
    pub(super) fn violation(&self, change: &Change, policy: &Policy) -> Option<Withheld> {
        let (path, reason) = (&change.path, self.reason(change, policy));
        let in_name = || {
            let is_new = change.new.is_some() && self.originals[path].is_none();
            let kind = is_new.then(|| policy.secrets.kind_in(path))??;
            withheld(path, &kind, "its name", policy)
        };
        let in_content = || {
            let new = change.new.as_ref().filter(|new| self.findings.contains_key(&new.oid))?;
            // An injected file is not the job's work, even if it holds a secret.
            self.secret_hits
                .violation(path, &new.oid, policy)
                .filter(|_| reason != Some(Reason::Injected))
        };
        let earlier = || {
            let is_listed = policy.unverifiable.iter().any(|it| it.covers(path));
            (is_listed && change.new.is_some() && !policy.allows_secrets_in(path)).then(|| {
                Withheld {
                    detail: Some("held back by a run that knew more secrets".into()),
                    ..Withheld::new(policy.show(path), Reason::SuspectedSecret)
                }
            })
        };
        in_name()
            .or_else(in_content)
            .or_else(earlier)
            .or_else(|| Some(Withheld::new(policy.show(path), reason?)))
    }

    fn reason(&self, change: &Change, policy: &Policy) -> Option<Reason> {
        let restricted = policy.restriction(&change.path);
        let Some(new) = &change.new else { return restricted };
        if self.unsafe_gitmodules.contains(&new.oid) {
            return Some(Reason::UnsafeGitmodules);
        }
        if self.published.contains(&new.oid) {
            return restricted;
        }
        if new.is_submodule() {
            let is_published =
                self.published_gitlinks.contains(&(change.path.clone(), new.oid.clone()));
            return if is_published { restricted } else { Some(Reason::Submodule) };
        }
        let found = &self.findings[&new.oid];
        if found.injected {
            Some(Reason::Injected)
        } else if self.lfs_paths.contains(&change.path) && !found.is_empty && !new.is_link() {
            Some(Reason::Lfs)
        } else if found.too_large {
            Some(Reason::TooLarge)
        } else {
            restricted.or(found.dangling)
        }
    }
}

fn examine_start(start: &[u8], size: u64, replaced: &[Injected], policy: &Policy) -> BlobInfo {
    let is_copy = |file: &Injected| {
        let length = file.content.len();
        length >= MIN_INJECTED_FILE && length as u64 == size && file.content.starts_with(start)
    };
    BlobInfo {
        is_empty: size == 0,
        pointer: Pointer::parse(start),
        injected: policy.injected.iter().any(is_copy)
            || replaced.iter().any(|file| shares_text(file, start)),
        ..BlobInfo::default()
    }
}

fn shares_text(file: &Injected, text: &[u8]) -> bool {
    let lines = file.content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut lines = lines.filter(|line| line.len() >= MIN_INJECTED_LINE);
    file.content == text || lines.any(|line| memmem::find(text, line).is_some())
}
