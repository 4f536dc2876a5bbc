//! Makes the run's commits pass a repository's rules: trailers, and a signature.
//!
//! That changes their ids, so it happens in the run's repository before anything is sent, and the
//! project's branch is then moved to the result. Only the run's own unpublished commits change.
//!
//! Invariant: a commit is rewritten once. A signature differs each time that it is made, so an
//! original that is seen again is replaced by the copy that the remote or this run already has.

mod commit;
mod copies;
mod signer;
mod trailers;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use self::commit::Commit;
use self::copies::Copies;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::Progress;
use crate::text::revisions;
use crate::{CommitRules, Oid, Result, RunRepo};

/// The result of applying the rules to a history.
#[derive(Default)]
pub(crate) struct Rewritten {
    /// The commit that stands for each one that changed.
    pub(crate) replacements: BTreeMap<Oid, Oid>,
    /// The replacements that the remote has already.
    pub(crate) published: BTreeSet<Oid>,
    /// Other people's commits that have no signature, although the run signs.
    pub(crate) unsigned: Vec<Oid>,
}

impl Rewritten {
    pub(crate) fn replacement<'a>(&'a self, commit: &'a Oid) -> &'a Oid {
        self.replacements.get(commit).unwrap_or(commit)
    }
}

impl RunRepo {
    /// Applies `rules` to all that is pushed from here on.
    #[must_use]
    pub fn with_commit_rules(mut self, rules: CommitRules) -> Self {
        self.commit_rules = Arc::new(rules);
        self
    }

    /// Rewrites the commits that `tips` reach and the remote's `refs` do not.
    pub(crate) fn apply_commit_rules(
        &self,
        tips: &[&Oid],
        refs: &Refs,
        progress: &Progress,
    ) -> Result<Rewritten> {
        let (rules, published) = (&*self.commit_rules, self.published(refs));
        let mut rewritten = Rewritten::default();
        let has_rules = rules.certifies() || rules.co_author.is_some();
        if !has_rules || tips.iter().all(|tip| published.contains(tip)) {
            return Ok(rewritten);
        }
        let commits = Commit::list(self, revisions(tips.iter().copied(), &published))?;
        let mut copies = Copies::find(self, refs)?;
        for original in &commits {
            let mut parents: Vec<_> =
                original.parents.iter().map(|it| rewritten.replacement(it).clone()).collect();
            parents.dedup();
            let mut wanted = Commit { parents, ..original.clone() };
            let replacement = if let Some(parent) = self.redundant_merge(original, &wanted)? {
                parent
            } else if let Some(copy) = copies.of(&wanted) {
                rewritten.published.extend(copy.is_published.then(|| copy.oid.clone()));
                copy.oid.clone()
            } else if self.is_own(original, &published, progress)? {
                trailers::amend(&mut wanted, rules);
                wanted.oid = self.write_own(original, &wanted)?;
                copies.add(wanted.clone());
                wanted.oid
            } else {
                let is_unchanged = wanted == *original;
                let oid = if is_unchanged { wanted.oid } else { wanted.write(self)? };
                if rules.signing_key.is_some() && !(is_unchanged && original.is_signed) {
                    rewritten.unsigned.push(oid.clone());
                }
                oid
            };
            if replacement != original.oid {
                rewritten.replacements.insert(original.oid.clone(), replacement);
            }
        }
        copies.save(self).map(|()| rewritten)
    }

    /// Returns the one parent that is left of a merge of a commit with its own copy, unless the
    /// merge changed files too.
    fn redundant_merge(&self, original: &Commit, wanted: &Commit) -> Result<Option<Oid>> {
        let ([parent], 2..) = (&wanted.parents[..], original.parents.len()) else {
            return Ok(None);
        };
        let tree = self.git(&["rev-parse", &format!("{parent}^{{tree}}")]).oid(io::empty())?;
        Ok((tree == wanted.tree).then(|| parent.clone()))
    }

    /// Returns whether stowbox or the agent wrote `commit`. An agent may commit in the name of the
    /// person who asked or who signs, so one of theirs counts if it was made in the sandbox, during
    /// this run. Nothing is certified for any other name, which the sandbox can invent.
    fn is_own(
        &self,
        commit: &Commit,
        published: &BTreeSet<Oid>,
        progress: &Progress,
    ) -> Result<bool> {
        let (rules, author) = (&self.commit_rules, &commit.author);
        if author.is(&rules.author) {
            return Ok(true);
        }
        let is_known = author.is(&rules.committer)
            || rules.co_author.as_ref().is_some_and(|asker| author.is(asker));
        if !is_known || commit.is_signed || commit.committer.time() < rules.started_at {
            return Ok(false);
        }
        // The remote may have had it on a branch that has since moved.
        let remote = self.remote_git().local(self.spec.alternate.git_dir());
        if remote.args(["cat-file", "-e", commit.oid.as_str()]).test()? {
            return Ok(false);
        }
        let earlier = revisions([&commit.oid], published.iter().chain(&progress.inherited));
        let ask = self.git(&["rev-list", "-1", "--ignore-missing", "--stdin"]);
        Ok(!ask.run_with(earlier)?.is_empty())
    }

    fn write_own(&self, original: &Commit, wanted: &Commit) -> Result<Oid> {
        let rules = &self.commit_rules;
        let is_signed_earlier = original.is_signed && original.committer.time() < rules.started_at;
        match &rules.signing_key {
            key if wanted == original && (key.is_none() || is_signed_earlier) => {
                Ok(original.oid.clone())
            }
            Some(key) => signer::sign(self, key, wanted),
            None => wanted.write(self),
        }
    }
}
