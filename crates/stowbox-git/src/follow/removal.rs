//! Takes the commits that someone has removed from a branch out of the work too.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::Comparison;
use super::graph::{Commit, Graph};
use crate::{BranchHistory, Oid, Result};

/// The work's commits that are neither on the branch nor in the base.
pub(crate) struct Unpublished<'a, G> {
    graph: &'a G,
    history: &'a BranchHistory,
    work: &'a Oid,
    tip: Option<&'a Oid>,
    base: Option<&'a Oid>,
    /// Parents first.
    commits: Vec<Commit>,
    /// Those of them that were on the branch once.
    removed: BTreeSet<Oid>,
}

impl<'a, G: Graph> Unpublished<'a, G> {
    pub(crate) fn new(
        graph: &'a G,
        history: &'a BranchHistory,
        work: &'a Oid,
        tip: Option<&'a Oid>,
        base: Option<&'a Oid>,
    ) -> Result<Self> {
        let commits = match history.seen.is_empty() || tip == Some(work) {
            true => Vec::new(),
            false => graph.commits(work, tip.into_iter().chain(base))?,
        };
        let (mut removed, mut below_removed) = (BTreeSet::new(), BTreeSet::new());
        for Commit { oid, parents, .. } in commits.iter().rev() {
            if history.seen.contains(oid) || below_removed.contains(oid) {
                removed.insert(oid.clone());
                below_removed.extend(parents);
            }
        }
        Ok(Self { graph, history, work, tip, base, commits, removed })
    }

    pub(crate) fn newest_removed(&self) -> Option<&Oid> {
        self.commits.iter().rev().map(|commit| &commit.oid).find(|oid| self.removed.contains(oid))
    }

    /// Returns the work without the removed commits, or `None` for a conflict. Its other commits
    /// are rebased on the branch, or with no branch on the base.
    pub(crate) fn without_removed(&self) -> Result<Option<Oid>> {
        let Self { graph, history, work, .. } = *self;
        let onto = match (self.newest_removed(), self.tip, self.base) {
            (Some(_), Some(tip), base) => {
                Comparison::new(graph, history, work, tip, base)?.floor()?
            }
            (Some(_), None, Some(base)) => base.clone(),
            _ => return Ok(Some(work.clone())),
        };
        // To a merge with this commit, the removal looks like an ordinary later change.
        let parents: Vec<_> = [&onto].into_iter().chain(self.newest_removed()).collect();
        let removal = graph.scratch_commit(&graph.tree_of(&onto)?, &parents)?;

        let mut moved: BTreeMap<_, _> = self.removed.iter().map(|it| (it, onto.clone())).collect();
        for commit in self.commits.iter().filter(|commit| !self.removed.contains(&commit.oid)) {
            if !commit.parents.iter().any(|parent| moved.contains_key(parent)) {
                continue;
            }
            let Some(tree) = graph.merge_tree(&commit.oid, &removal)? else { return Ok(None) };
            let mut parents: Vec<_> =
                commit.parents.iter().map(|parent| moved.get(parent).unwrap_or(parent)).collect();
            parents.dedup();
            let copy = match parents.first() {
                Some(first) if graph.tree_of(first)? == tree => (*first).clone(),
                _ => graph.copy(&commit.oid, &tree, &parents)?,
            };
            moved.insert(&commit.oid, copy);
        }
        Ok(Some(moved.remove(work).unwrap_or_else(|| work.clone())))
    }
}
