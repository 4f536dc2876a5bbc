//! Takes commits out of the work: those that someone removed from the branch, or merged.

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
        Ok(Self { graph, history, work, tip, base, commits })
    }

    /// Returns the newest that was on the branch once.
    pub(crate) fn newest_removed(&self) -> Option<&Oid> {
        let mut commits = self.commits.iter().rev().map(|commit| &commit.oid);
        commits.find(|oid| self.history.seen.contains(oid))
    }

    /// Returns the work with its newer commits rebased on the branch, and without the removed ones,
    /// or `None` for a conflict. A branch that is gone has nothing to say.
    pub(crate) fn without_removed(&self) -> Result<Option<Oid>> {
        let Self { graph, history, work, tip, base, .. } = *self;
        let Some(tip) = self.newest_removed().and(tip) else { return Ok(Some(work.clone())) };
        let onto = Comparison::new(graph, history, work, tip, base)?.floor();
        rebase(graph, work, &self.commits, &history.seen, &onto)
    }
}

/// Returns `work` with its unmerged commits rebased on `base`, or `None` for a conflict.
pub(crate) fn without_merged(
    graph: &impl Graph,
    history: &BranchHistory,
    work: &Oid,
    base: Option<&Oid>,
) -> Result<Option<Oid>> {
    match base.filter(|_| !history.merged.is_empty()) {
        Some(base) => rebase(graph, work, &graph.commits(work, [base])?, &history.merged, base),
        None => Ok(Some(work.clone())),
    }
}

/// Puts `onto` in place of the `unwanted` among `commits` and their ancestors, and copies the rest.
fn rebase(
    graph: &impl Graph,
    work: &Oid,
    commits: &[Commit],
    unwanted: &BTreeSet<Oid>,
    onto: &Oid,
) -> Result<Option<Oid>> {
    let (mut moved, mut below, mut parents) = (BTreeMap::new(), BTreeSet::new(), vec![onto]);
    for commit in commits.iter().rev() {
        let is_below = below.contains(&commit.oid);
        if is_below || unwanted.contains(&commit.oid) {
            moved.insert(&commit.oid, onto.clone());
            below.extend(&commit.parents);
            parents.extend(Some(&commit.oid).filter(|_| !is_below));
        }
    }
    if moved.is_empty() {
        return Ok(Some(work.clone()));
    }
    // To a merge with this commit, the removal looks like an ordinary later change.
    let removal = graph.scratch_commit(&graph.tree_of(onto)?, &parents)?;
    for Commit { oid, parents, .. } in commits {
        if moved.contains_key(oid) || !parents.iter().any(|parent| moved.contains_key(parent)) {
            continue;
        }
        let Some(tree) = graph.merge_tree(oid, &removal)? else { return Ok(None) };
        let mut parents: Vec<_> = parents.iter().map(|it| moved.get(it).unwrap_or(it)).collect();
        parents.dedup();
        let copy = match parents.first() {
            Some(first) if graph.tree_of(first)? == tree => (*first).clone(),
            _ => graph.copy(oid, &tree, &parents)?,
        };
        moved.insert(oid, copy);
    }
    Ok(Some(moved.remove(work).unwrap_or_else(|| work.clone())))
}
