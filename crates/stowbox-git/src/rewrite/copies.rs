//! Finds the rewritten copy of a commit, among those that the remote has or this run has made.
//!
//! A copy is recognised by its content, so this also works for an original that a rewind brought
//! back, in a later run or on another machine.

use std::collections::{BTreeMap, BTreeSet};

use super::commit::{Commit, Person};
use super::trailers::differs_only_by_trailers;
use crate::refs::Refs;
use crate::text::revisions;
use crate::{Oid, Result, RunRepo, gitdir};

/// The file, in the run's repository, that lists the commits which this run has rewritten.
const FILE: &str = "rewritten-commits";

/// What rewriting keeps: the tree, the parents, the author, and the committer's date.
type Key = (Oid, Vec<Oid>, Person, String);

pub(super) struct CommitCopy {
    pub(super) oid: Oid,
    pub(super) is_published: bool,
    message: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Copies {
    by_key: BTreeMap<Key, Vec<CommitCopy>>,
    made: BTreeSet<Oid>,
}

impl Copies {
    pub(super) fn find(repo: &RunRepo, refs: &Refs) -> Result<Self> {
        let list = gitdir::read_if_present(&repo.dir.join(FILE))?.unwrap_or_default();
        let made: BTreeSet<_> = list.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
        let is_own = |name: &str| name.parse().is_ok_and(|it| repo.source().branch.covers(&it));
        let pushed = refs.under("refs/heads/").filter(|(name, _)| is_own(name)).map(|(_, tip)| tip);
        let pushed = Vec::from_iter(pushed);

        let mut copies = Self::default();
        if !pushed.is_empty() {
            for commit in Commit::list(repo, revisions(pushed, repo.base_tip(refs)))? {
                copies.insert(commit, true);
            }
        }
        if !made.is_empty() {
            for commit in Commit::list(repo, revisions(&made, &repo.published(refs)))? {
                // The list also reaches other people's commits.
                if made.contains(&commit.oid) {
                    copies.insert(commit, false);
                }
            }
        }
        Ok(Self { made, ..copies })
    }

    /// Returns the copy of `commit`, whose parents have been replaced already. The remote's wins.
    pub(super) fn of(&self, commit: &Commit) -> Option<&CommitCopy> {
        let candidates = self.by_key.get(&key(commit))?;
        candidates.iter().find(|copy| differs_only_by_trailers(&commit.message, &copy.message))
    }

    pub(super) fn add(&mut self, commit: Commit) {
        self.made.insert(commit.oid.clone());
        self.insert(commit, false);
    }

    pub(super) fn save(&self, repo: &RunRepo) -> Result<()> {
        gitdir::replace(&repo.dir.join(FILE), revisions(&self.made, []).into_inner())
    }

    fn insert(&mut self, commit: Commit, is_published: bool) {
        let copies = self.by_key.entry(key(&commit)).or_default();
        copies.push(CommitCopy { oid: commit.oid, is_published, message: commit.message });
    }
}

fn key(commit: &Commit) -> Key {
    let Commit { tree, parents, author, committer, .. } = commit;
    (tree.clone(), parents.clone(), author.clone(), committer.date.clone())
}
