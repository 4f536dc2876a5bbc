//! Accounts for the commits that leave a history and those that stowbox adds, so that neither
//! happens unannounced.

use std::collections::BTreeMap;

use super::graph::{Commit, Graph};
use crate::{BranchHistory, BranchName, Dropped, Oid, Result};

pub(super) const TAKE_BACK: &str = "Take back commits that were rewound or rewritten";
pub(super) const TAKE_BACK_ALL: &str = "Take back all changes";

pub(super) fn merge_of_work(branch: &BranchName) -> String {
    format!("Merge the run's work into {branch}")
}

pub(crate) fn merge_of_remote(branch: &BranchName) -> String {
    format!("Merge the remote's commits into {branch}")
}

/// Returns the changes that `old` has, and neither `new` nor the base, in the original or rebased.
pub(crate) fn dropped(
    graph: &impl Graph,
    history: &BranchHistory,
    old: &Oid,
    new: &Oid,
    base: Option<&Oid>,
) -> Result<Option<Dropped>> {
    if old == new {
        return Ok(None);
    }
    let mut gone = graph.commits(old, base.into_iter().chain([new]).chain(&history.merged))?;
    gone.retain(|it| !it.is_merge() && ![TAKE_BACK, TAKE_BACK_ALL].contains(&it.subject()));
    if gone.is_empty() {
        return Ok(None);
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for Commit { fingerprint, .. } in gone {
        *counts.entry(fingerprint).or_default() += 1;
    }
    for Commit { fingerprint, .. } in graph.commits(new, base.into_iter().chain([old]))? {
        counts.entry(fingerprint).and_modify(|count| *count = count.saturating_sub(1));
    }
    let count: usize = counts.values().sum();
    Ok((count > 0).then(|| Dropped { count, tip: old.clone() }))
}

/// Returns stowbox's merges and reverts that `tip` reaches and `known` do not.
pub(crate) fn added<'a>(
    graph: &impl Graph,
    branch: &BranchName,
    tip: &'a Oid,
    known: impl IntoIterator<Item = &'a Oid>,
) -> Result<Vec<(Oid, String)>> {
    let merges = [merge_of_work(branch), merge_of_remote(branch)];
    let subjects = [TAKE_BACK, TAKE_BACK_ALL, merges[0].as_str(), merges[1].as_str()];
    let commits = graph.commits(tip, known)?;
    let own = commits.iter().filter(|commit| subjects.contains(&commit.subject()));
    Ok(own.map(|commit| (commit.oid.clone(), commit.subject().to_owned())).collect())
}
