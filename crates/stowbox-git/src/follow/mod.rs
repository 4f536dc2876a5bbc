//! The branch follows the workspace.
//!
//! A commit that only the branch has is either the thread's own, which the work replaces, or someone
//! else's, which stays. A commit that only the work has is either new, or one that someone took off
//! the branch or merged into the base, which stays off. The thread's [`BranchHistory`] tells them apart, and the gateway,
//! the push and the resume all decide by it.
//!
//! Invariant: no push drops a commit that the thread did not push, unless the base has its changes
//! or the push has an equal copy of it.

mod account;
mod comparison;
mod graph;
mod merged;
mod removal;

use std::collections::BTreeSet;

pub(crate) use self::account::{added, dropped, merge_of_remote};
pub(crate) use self::comparison::Comparison;
pub(crate) use self::graph::Graph;
pub(crate) use self::merged::note_if_merged;
pub(crate) use self::removal::{Unpublished, without_merged};
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::Progress;
use crate::text::revisions;
use crate::{Branch, BranchHistory, BranchName, Oid, OtherThreads, Result, RunRepo};

/// How many of a branch's newest commits are remembered. An older one is known by its descendants.
const MAX_SEEN_AT_ONCE: usize = 1000;

impl RunRepo {
    /// Returns what the thread's next run needs to know of the branch.
    pub fn branch_history(&self) -> BranchHistory {
        self.progress().history.clone()
    }

    /// Makes this a run of the thread that has `history`, in a project that `others` have used too.
    /// Call it before the checkout, and before cloning `self`.
    pub fn join_thread(&mut self, history: BranchHistory, others: OtherThreads) -> Result<()> {
        let is_known = !(history.seen.is_empty() && history.unlisted.is_empty());
        self.inherit(history, &self.refs()?)?;
        self.progress().other_threads = others;
        if is_known { self.restart_if_merged() } else { Ok(()) }
    }

    /// Takes over the history of the thread's earlier runs.
    pub(crate) fn inherit(&self, mut history: BranchHistory, refs: &Refs) -> Result<()> {
        let branch = &self.source().branch;
        if history.branch.replace(branch.clone()).is_some_and(|earlier| earlier != *branch) {
            history.seen.clear();
        }
        for (tip, since) in std::mem::take(&mut history.unlisted) {
            let list = ["rev-list", "--ignore-missing", "--stdin", "--no-commit-header"];
            let list = self.git(&list).args(["--format=%H %ce", &format!("--max-age={since}")]);
            let listing = list.run_with(revisions([&tip], self.base_tip(refs)))?;
            for line in String::from_utf8_lossy(&listing).lines() {
                let own = line.split_once(' ').filter(|it| it.1 == self.spec.identity.email);
                history.pushed.extend(own.and_then(|(oid, _)| Oid::parse(oid)));
            }
            history.seen.insert(tip);
        }
        self.observe(refs, &mut history)?;
        self.progress().history = history;
        Ok(())
    }

    /// Returns whether the remote had `branch` when it was last asked.
    pub fn has_branch(&self, branch: &BranchName) -> Result<bool> {
        Ok(self.refs()?.branch(branch).is_some())
    }

    /// Remembers the commits that are on the run's branch, and says whether any is new.
    pub(crate) fn observe(&self, refs: &Refs, history: &mut BranchHistory) -> Result<bool> {
        let tip = refs.branch(&self.source().branch).filter(|tip| !history.seen.contains(tip));
        let Some(tip) = tip else { return Ok(false) };
        let commits = self.commits(tip, self.base_tip(refs))?;
        let is_new = !commits.is_empty();
        history.seen.extend(commits.into_iter().rev().take(MAX_SEEN_AT_ONCE).map(|it| it.oid));
        Ok(is_new)
    }

    /// Records what a push is about to add to a branch, and to take from it.
    pub(crate) fn note_update(
        &self,
        update: &Branch,
        refs: &Refs,
        progress: &mut Progress,
    ) -> Result<()> {
        let (branch, history) = (&self.source().branch, &mut progress.history);
        let is_threads = |name: &str| name.parse().is_ok_and(|name| branch.covers(&name));
        let tips = refs.under("refs/heads/").filter(|(name, _)| is_threads(name));
        let known = tips.map(|(_, tip)| tip).chain(self.base_tip(refs));
        let added = self.commits(&update.commit, known)?.into_iter().map(|commit| commit.oid);
        let added: Vec<_> = added.filter(|oid| !history.seen.contains(oid)).collect();
        history.pushed.extend(added);
        if let Some(tip) = refs.branch(branch).filter(|_| update.name == *branch) {
            let replaced = self.commits(tip, [&update.commit])?;
            let replaced: BTreeSet<_> = replaced.into_iter().map(|commit| commit.oid).collect();
            if !replaced.is_subset(&history.pushed) {
                // A copy of someone's commit is still theirs, and no rewind may remove it.
                let base = self.base_tip(refs);
                let comparison = Comparison::new(self, history, &update.commit, tip, base)?;
                let copies = comparison.copies().to_vec();
                history.pushed.retain(|oid| !copies.contains(oid));
            }
            history.seen.retain(|oid| !replaced.contains(oid));
            progress.replaced.extend((!replaced.is_empty()).then(|| tip.clone()));
        }
        Ok(())
    }

    /// Returns whether `work` has taken in what the remote was last seen to have for it.
    pub fn has_caught_up(&self, work: Option<&Oid>) -> Result<bool> {
        let (source, history, refs) = (self.source(), self.branch_history(), self.refs()?);
        let tip = refs.branch(&source.branch).filter(|tip| !history.merged.contains(tip));
        let base = self.base_tip(&refs);
        match (work, tip, base) {
            (Some(work), Some(tip), _) => {
                let unpublished = Unpublished::new(self, &history, work, Some(tip), base)?;
                Ok(unpublished.newest_removed().is_none()
                    && !Comparison::new(self, &history, work, tip, base)?.has_others_commits())
            }
            (Some(work), None, Some(base)) => self.contains(work, base),
            _ => Ok(tip.is_some() && tip == source.continued_from.as_ref()),
        }
    }

    /// Returns those of `branches` that are unmerged, and share commits with `tip`.
    pub fn overlapping(&self, tip: &Oid, branches: &[BranchName]) -> Result<Vec<BranchName>> {
        let refs = self.refs()?;
        let mut found = Vec::new();
        for name in branches.iter().filter(|name| **name != self.source().branch) {
            let Some((other, base)) = refs.branch(name).zip(self.base_tip(&refs)) else { continue };
            if self.commits(tip, [base, other])?.len() < self.commits(tip, [base])?.len()
                && !self.has_merged(base, other)?
            {
                found.push(name.clone());
            }
        }
        Ok(found)
    }

    /// Returns whether the branch has commits of the thread that `work` has left behind.
    pub(crate) fn is_ahead_of(&self, work: &Oid, refs: &Refs, progress: &Progress) -> Result<bool> {
        let history = &progress.history;
        let tip = refs.branch(&self.source().branch).filter(|_| !history.pushed.is_empty());
        match tip.filter(|tip| progress.merged_tip.as_ref() != Some(tip)) {
            Some(tip) => {
                Ok(Comparison::new(self, history, work, tip, self.base_tip(refs))?.replaces_own())
            }
            None => Ok(false),
        }
    }

    /// Returns the tip with which the run's branch holds `work`, or `None` if other people's changes
    /// conflict with it.
    pub(crate) fn follow(
        &self,
        work: &Oid,
        refs: &Refs,
        history: &BranchHistory,
        may_force: bool,
    ) -> Result<Option<Oid>> {
        let (branch, base) = (&self.source().branch, self.base_tip(refs));
        // If the newer commits do not apply to the base, a pull request shows the conflict best.
        let work = without_merged(self, history, work, base)?.unwrap_or_else(|| work.clone());
        let Some(tip) = refs.branch(branch) else { return Ok(Some(work)) };
        let unpublished = Unpublished::new(self, history, &work, Some(tip), base)?;
        let Some(work) = unpublished.without_removed()? else { return Ok(None) };
        let comparison = Comparison::new(self, history, &work, tip, base)?;
        match (comparison.combine(branch, may_force)?, base) {
            (Some(new), Some(base))
                if comparison.replaces_own() && self.contains(base, &new)? =>
            {
                // A forge closes a pull request that has no commit, and the thread would need another.
                self.commit(&self.tree_of(&new)?, &[&new], account::TAKE_BACK_ALL).map(Some)
            }
            (new, _) => Ok(new),
        }
    }
}
