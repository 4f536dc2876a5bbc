//! Compares a branch with the work that it is to hold, and makes the commit that holds both.

use std::collections::{BTreeMap, BTreeSet};

use super::account::{TAKE_BACK, merge_of_work};
use super::graph::{Commit, Graph};
use crate::{BranchHistory, BranchName, Oid, Result};

/// What a branch has that the work lacks.
pub(crate) struct Comparison<'a, G> {
    graph: &'a G,
    history: &'a BranchHistory,
    work: &'a Oid,
    tip: &'a Oid,
    base: Option<&'a Oid>,
    /// The commits that only the branch has, parents first.
    missing: Vec<Commit>,
    /// Those of them that the base lacks and the work may replace: the thread's, and the
    /// originals of `copies`.
    own: BTreeSet<Oid>,
    /// The work's equal copies of other people's commits, if it has one of each.
    copies: Vec<Oid>,
    /// The newest of other people's, which the branch must keep.
    kept: Vec<Oid>,
}

impl<'a, G: Graph> Comparison<'a, G> {
    pub(crate) fn new(
        graph: &'a G,
        history: &'a BranchHistory,
        work: &'a Oid,
        tip: &'a Oid,
        base: Option<&'a Oid>,
    ) -> Result<Self> {
        let missing = if work == tip { Vec::new() } else { graph.commits(tip, [work])? };
        let unmerged: BTreeSet<_> = match missing.is_empty() {
            true => BTreeSet::new(),
            false => {
                let commits = graph.commits(tip, base.into_iter().chain([work]))?;
                commits.into_iter().map(|commit| commit.oid).collect()
            }
        };
        let mut own = &unmerged & &history.pushed;
        let is_theirs = |it: &&Commit| unmerged.contains(&it.oid) && !own.contains(&it.oid);
        let theirs: Vec<_> = missing.iter().filter(is_theirs).collect();
        let copies = equal_copies(graph, history, &theirs, work, base.into_iter().chain([tip]))?;
        if !copies.is_empty() {
            own.clone_from(&unmerged);
        }
        let (mut kept, mut below_kept) = (Vec::new(), BTreeSet::new());
        for Commit { oid, parents, .. } in missing.iter().rev() {
            let is_theirs = !own.contains(oid) && (unmerged.contains(oid) || oid == tip);
            if is_theirs && !below_kept.contains(oid) {
                kept.push(oid.clone());
            }
            if is_theirs || below_kept.contains(oid) {
                below_kept.extend(parents);
            }
        }
        Ok(Self { graph, history, work, tip, base, missing, own, copies, kept })
    }

    /// Says whether moving the branch to the work would drop someone else's commit.
    pub(crate) fn has_others_commits(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Returns the work's commits that stand for other people's on the branch.
    pub(crate) fn copies(&self) -> &[Oid] {
        &self.copies
    }

    /// Says whether the branch has commits of the thread that the work lacks.
    pub(crate) fn replaces_own(&self) -> bool {
        !self.own.is_empty()
    }

    /// Returns the branch without the thread's own newest commits that the work lacks.
    pub(super) fn floor(&self) -> Oid {
        let below_own = || {
            let own = self.missing.iter().rev().filter(|commit| self.own.contains(&commit.oid));
            own.fold(self.tip, |floor, commit| match commit.parents.first() {
                Some(parent) if commit.oid == *floor => parent,
                _ => floor,
            })
        };
        match &self.kept[..] {
            [] => below_own().clone(),
            [only] => only.clone(),
            _ => self.tip.clone(),
        }
    }

    /// Returns a commit with the work's files and other people's changes, or `None` if they conflict.
    ///
    /// It descends from all their commits. The thread's own that the work lacks leave the history,
    /// unless one of theirs builds on them or `may_force` is false: then a commit takes them back.
    pub(crate) fn combine(&self, branch: &BranchName, may_force: bool) -> Result<Option<Oid>> {
        if self.missing.is_empty() || (may_force && self.kept.is_empty()) {
            return Ok(Some(self.work.clone()));
        }
        // A merge that an earlier push made is no reason to rewrite the branch.
        let below_kept = self.history_of(&self.kept);
        let is_dropped = |it: &Commit| self.is_own_change(it) && !below_kept.contains(&it.oid);
        let mut tips = match may_force && self.missing.iter().any(is_dropped) {
            true => self.kept.clone(),
            false => vec![self.tip.clone()],
        };
        let rebased = self.rebased()?;
        let is_skipped = |oid: &Oid| self.own.contains(oid) || rebased.contains(oid);
        let is_behind = match &tips[..] {
            [tip] => self.graph.merge_bases(self.work, tip)?.contains(self.work),
            _ => false,
        };
        if is_behind && self.own.is_empty() {
            return Ok(tips.pop());
        }
        let Some(tree) = self.merged_tree(self.work, &tips, &is_skipped)? else { return Ok(None) };
        for tip in &mut tips {
            *tip = self.take_back(tip, &is_skipped)?;
        }
        if is_behind {
            return Ok(tips.pop());
        }
        let parents: Vec<_> = tips.iter().chain([self.work]).collect();
        self.graph.commit(&tree, &parents, &merge_of_work(branch)).map(Some)
    }

    fn is_own_change(&self, commit: &Commit) -> bool {
        self.own.contains(&commit.oid) && !commit.is_merge()
    }

    /// Returns `tip`, with a commit on top that reverts the skipped ones if it has any. A merge alone
    /// would do for the files, but a later rebase drops merges, and would bring those commits back.
    fn take_back(&self, tip: &Oid, is_skipped: &dyn Fn(&Oid) -> bool) -> Result<Oid> {
        let tips = std::slice::from_ref(tip);
        if !self.history_of(tips).into_iter().any(is_skipped) {
            return Ok(tip.clone());
        }
        let tree = match &self.graph.merge_bases(self.work, tip)?[..] {
            [fork] => self.merged_tree(fork, tips, is_skipped)?,
            _ => None,
        };
        match tree {
            Some(tree) if tree != self.graph.tree_of(tip)? => {
                self.graph.commit(&tree, &[tip], TAKE_BACK)
            }
            _ => Ok(tip.clone()),
        }
    }

    /// Returns the missing commits that `tips` reach.
    fn history_of<'s>(&'s self, tips: &'s [Oid]) -> BTreeSet<&'s Oid> {
        let mut reached: BTreeSet<_> = tips.iter().collect();
        for commit in self.missing.iter().rev() {
            if reached.contains(&commit.oid) {
                reached.extend(&commit.parents);
            }
        }
        reached
    }

    /// Merges the history of `tips` into `start`, a stretch at a time. A stretch that is skipped is
    /// merged as `git merge -s ours` would, which makes it the next one's merge base.
    fn merged_tree(
        &self,
        start: &Oid,
        tips: &[Oid],
        is_skipped: &dyn Fn(&Oid) -> bool,
    ) -> Result<Option<Oid>> {
        let reached = self.history_of(tips);
        let commits = || self.missing.iter().filter(|commit| reached.contains(&commit.oid));
        let mut ends: BTreeSet<_> = tips.iter().collect();
        for Commit { oid, parents, .. } in commits() {
            ends.extend(parents.iter().filter(|parent| is_skipped(parent) != is_skipped(oid)));
        }
        let (mut head, mut tree) = (start.clone(), self.graph.tree_of(start)?);
        for Commit { oid, .. } in commits().filter(|commit| ends.contains(&commit.oid)) {
            if !is_skipped(oid) {
                let Some(merged) = self.graph.merge_tree(&head, oid)? else { return Ok(None) };
                tree = merged;
            }
            head = self.graph.scratch_commit(&tree, &[&head, oid])?;
        }
        Ok(Some(tree))
    }

    /// Returns the missing commits of which a rebase has put a copy into the work.
    fn rebased(&self) -> Result<BTreeSet<&Oid>> {
        let only_in_work =
            self.graph.commits(self.work, self.base.into_iter().chain([self.tip]))?;
        let mut copies = BTreeMap::<_, usize>::new();
        for commit in only_in_work.iter().filter(|it| !self.history.seen.contains(&it.oid)) {
            *copies.entry(&commit.fingerprint).or_default() += 1;
        }
        let mut rebased = BTreeSet::new();
        for commit in self.missing.iter().filter(|it| self.history.seen.contains(&it.oid)) {
            if let Some(count @ 1..) = copies.get_mut(&commit.fingerprint) {
                *count -= 1;
                rebased.insert(&commit.oid);
            }
        }
        Ok(rebased)
    }
}

/// Returns an equal copy of each of `originals` from the commits that `work` reaches and `known` do
/// not, or nothing if one has none. A merge has none, since a rebase drops what it resolved.
fn equal_copies<'a>(
    graph: &impl Graph,
    history: &BranchHistory,
    originals: &[&Commit],
    work: &'a Oid,
    known: impl IntoIterator<Item = &'a Oid>,
) -> Result<Vec<Oid>> {
    if originals.is_empty() || originals.iter().any(|commit| commit.is_merge()) {
        return Ok(Vec::new());
    }
    let mut candidates = graph.commits(work, known)?;
    // One that was on the branch is no copy: someone else has rebased it.
    candidates.retain(|it| !it.is_merge() && !history.seen.contains(&it.oid));
    let mut copies = Vec::new();
    'originals: for original in originals {
        for Commit { oid, .. } in
            candidates.iter().filter(|it| it.fingerprint == original.fingerprint)
        {
            if !copies.contains(oid) && graph.content(oid)? == graph.content(&original.oid)? {
                copies.push(oid.clone());
                continue 'originals;
            }
        }
        return Ok(Vec::new());
    }
    Ok(copies)
}
