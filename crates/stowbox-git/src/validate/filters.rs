//! Finds content in new commits that a git filter should have kept out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use super::history::{self, Change, Commit};
use super::plaintext::{self, Plaintext};
use super::source::ContentSource;
use crate::objects::read_objects;
use crate::process::Runnable;
use crate::text::terminated;
use crate::tree::{self, Entry};
use crate::{Oid, Policy, Reason, Result, RunRepo, Withheld, gitdir};

/// The name of each path's filter.
type Filters = BTreeMap<Vec<u8>, Vec<u8>>;
/// Paths, each with a blob.
type Versions<'a> = BTreeSet<(&'a [u8], &'a Oid)>;

/// The files that may not be published, by path and blob.
#[derive(Default)]
pub(super) struct FilterLeaks(BTreeMap<(Vec<u8>, Oid), Withheld>);

impl FilterLeaks {
    /// Finds the files that were committed without their filter, and copies of filtered files.
    /// Their distinctive lines are added to `policy`'s secrets. A filter counts if the base or any
    /// of `tips` names it.
    pub(super) fn find(
        repo: &RunRepo,
        commits: &[Commit],
        tips: &[&Oid],
        policy: &Policy,
        source: &dyn ContentSource,
    ) -> Result<Self> {
        let bases: BTreeSet<_> =
            repo.source().base_commit.iter().chain(repo.source().start()).collect();
        let rules: BTreeSet<_> = bases.iter().chain(tips).copied().collect();
        if commits.is_empty() || !repo.names_filters(&rules)? {
            return Ok(Self::default());
        }

        // An earlier run may have pushed half of a move: the removal, but not the new path.
        let mut base_files = Vec::new();
        let mut removed_earlier = Vec::new();
        for base in bases {
            base_files.extend(history::diff(repo, &repo.spec.format.empty_tree(), base)?);
            removed_earlier.extend(history::recent_removals(repo, base)?);
        }
        let in_base = versions(&base_files, |change| &change.new);
        let changes = || commits.iter().flat_map(|commit| &commit.changes);
        let mut originals = BTreeMap::new();
        for change in changes() {
            originals.entry(&change.path).or_insert(change);
        }
        let old = &in_base | &versions(originals.into_values(), |change| &change.old);
        let old = &old | &versions(&removed_earlier, |change| &change.old);
        // Moving a file that the remote has adds nothing to it.
        let published: BTreeSet<_> = old.iter().map(|(_, blob)| *blob).collect();
        let mut added = versions(changes(), |change| &change.new);
        added.retain(|(_, blob)| !published.contains(blob));

        let present = source.files()?;
        let committed = || old.iter().chain(&added).copied();
        let paths = committed().map(|(path, _)| path).chain(present.iter().map(Vec::as_slice));
        let mut filters = repo.filters(&rules, &paths.collect())?;
        filters.retain(|path, _| !policy.allows_secrets_in(path));
        let unfiltered = unfiltered(&added, &filters, source)?;

        let limit = Plaintext::limit(filters.len());
        let stored = committed().map(|(path, blob)| (path, Some(blob)));
        let wanted: Vec<_> = (stored.chain(filters.keys().map(|path| (&path[..], None))))
            .filter_map(|(path, blob)| Some((&filters.get(path)?[..], path, blob)))
            .collect();
        let mut files = BTreeSet::from_iter(source.plaintexts(&wanted, limit)?);
        files.extend(
            repo.initial_plaintexts()?.into_iter().filter(|it| filters.contains_key(&it.path)),
        );
        files.extend(read(repo, &unfiltered, limit)?);

        let blobs = |has_filter: bool| {
            let group =
                in_base.iter().filter(|(path, _)| filters.contains_key(*path) == has_filter);
            group.map(|(_, blob)| (*blob).clone()).collect()
        };
        plaintext::add_secrets(repo, &files, [blobs(true), blobs(false)], policy)?;
        let new_blobs = Vec::from_iter(added.iter().map(|(_, blob)| (*blob).clone()));
        let copies = plaintext::copies(repo, &files, &new_blobs)?;

        // If a removed file's content is unknown, only its name can show where it was moved.
        let unknown: BTreeMap<_, _> = (changes().filter(|change| change.new.is_none()))
            .map(|change| &change.path)
            .filter(|path| filters.contains_key(*path) && files.iter().all(|it| it.path != **path))
            .map(|path| (file_name(path), path))
            .collect();
        let violation = |path: &[u8], blob: &Oid| {
            if filters.contains_key(path) {
                let is_plain = unfiltered.contains(&(path, blob));
                return is_plain.then(|| Withheld::new(policy.show(path), Reason::Filter));
            }
            let by_content = copies.get(blob).map(|kind| ("all of it", kind.clone()));
            let by_name = || Some(("by its name", plaintext::kind(unknown.get(file_name(path))?)));
            let (place, kind) = by_content.or_else(by_name)?;
            super::content::withheld(path, &kind, place, policy)
        };
        let violations = (added.iter()).filter_map(|&(path, blob)| {
            Some(((path.to_vec(), blob.clone()), violation(path, blob)?))
        });
        Ok(Self(violations.collect()))
    }

    pub(super) fn violation(&self, change: &Change) -> Option<Withheld> {
        self.0.get(&(change.path.clone(), change.new.as_ref()?.oid.clone())).cloned()
    }
}

/// The regular files on one `side` of some changes.
fn versions<'a>(
    changes: impl IntoIterator<Item = &'a Change>,
    side: fn(&Change) -> &Option<Entry>,
) -> Versions<'a> {
    (changes.into_iter())
        .filter_map(|change| Some((&change.path[..], side(change).as_ref()?)))
        .filter(|(_, entry)| !entry.is_submodule() && !entry.is_link())
        .map(|(path, entry)| (path, &entry.oid))
        .collect()
}

/// Returns the files in `added` that were committed without their filter.
fn unfiltered<'a>(
    added: &Versions<'a>,
    filters: &Filters,
    source: &dyn ContentSource,
) -> Result<Versions<'a>> {
    let suspects =
        added.iter().filter_map(|&(path, blob)| Some((&filters.get(path)?[..], path, blob)));
    let suspects = Vec::from_iter(suspects);
    let answers = suspects.iter().zip(source.are_filtered(&suspects)?);
    Ok(answers.filter(|(_, is_filtered)| !is_filtered).map(|(it, _)| (it.1, it.2)).collect())
}

fn read(repo: &RunRepo, versions: &Versions<'_>, limit: usize) -> Result<Vec<Plaintext>> {
    let mut contents = Vec::new();
    read_objects(repo, &Vec::from_iter(versions.iter().map(|it| it.1.clone())), |blob| {
        let mut content = Vec::new();
        blob.content.take(limit as u64).read_to_end(&mut content)?;
        contents.push(content);
        Ok(())
    })?;
    let files = versions.iter().map(|(path, _)| path.to_vec()).zip(contents);
    Ok(files.map(|(path, content)| Plaintext { path, content, cleaned: Vec::new() }).collect())
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}

impl RunRepo {
    /// Returns whether any attribute names a filter other than Git LFS. It takes one process, and
    /// is nearly always false.
    pub(crate) fn names_filters(&self, commits: &BTreeSet<&Oid>) -> Result<bool> {
        let search = self.git(&["grep", "-a", "-h", "-F", "filter="]);
        let search = search.args(commits.iter().map(|commit| commit.as_str()));
        let found = search.args(["--", ":(glob)**/.gitattributes"]).output(io::empty())?;
        let mut rules = if found.code == 1 { Vec::new() } else { found.success()? };
        rules.extend(
            gitdir::read_if_present(&self.dir.join("info/attributes"))?.unwrap_or_default(),
        );
        let mut words = rules.split(u8::is_ascii_whitespace);
        Ok(words.any(|word| word.starts_with(b"filter=") && word != b"filter=lfs"))
    }

    /// Returns the filters that any of `commits` gives to `paths`.
    pub(crate) fn filters(
        &self,
        commits: &BTreeSet<&Oid>,
        paths: &BTreeSet<&[u8]>,
    ) -> Result<Filters> {
        let mut filters = Filters::new();
        for commit in commits {
            let ask = self.git(&["check-attr", "--cached", "--stdin", "-z", "filter"]);
            let ask = ask.env("GIT_INDEX_FILE", self.scratch_index(commit)?);
            filters.extend(tree::filters(&ask.run_with(terminated(paths))?));
        }
        Ok(filters)
    }
}
