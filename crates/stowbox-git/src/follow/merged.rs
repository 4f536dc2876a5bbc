//! Notices that the base has taken in the branch, after which the thread starts anew from the base.

use std::sync::Arc;

use super::graph::Graph;
use crate::refs::Refs;
use crate::state_file::{Hidden, Progress};
use crate::{BranchHistory, BranchName, Oid, Result, RunRepo, Source};

impl RunRepo {
    /// Returns whether the base had taken in the branch when the run began.
    pub fn was_merged(&self) -> bool {
        self.progress().was_merged
    }

    /// Returns whether the remote has `branch`, with work that the base lacks.
    pub fn has_unmerged(&self, branch: &BranchName) -> Result<bool> {
        let refs = self.refs()?;
        match refs.branch(branch).zip(self.base_tip(&refs)) {
            Some((tip, base)) => Ok(!self.has_merged(base, tip)?),
            None => Ok(false),
        }
    }

    /// Makes the run begin at the base, if that has merged the branch.
    pub(super) fn restart_if_merged(&mut self) -> Result<()> {
        let Source { continued_from: Some(tip), base_commit: Some(base), .. } =
            self.source().clone()
        else {
            return Ok(());
        };
        // A branch that is level with the base was merged only if the tip is the thread's own.
        let is_empty = tip == base && !self.progress().history.pushed.contains(&tip);
        if self.is_on_default_branch()?
            || is_empty
            || !note_if_merged(self, &base, &tip, &mut self.progress().history)?
        {
            return Ok(());
        }
        Arc::make_mut(&mut self.spec).source.continued_from = None;
        let mut progress = self.progress();
        progress.hidden = Some(Hidden { tip: tip.clone(), shown: base });
        (progress.merged_tip, progress.was_merged) = (Some(tip), true);
        Ok(())
    }

    /// Returns the tip that people have had time to merge while the run went on, if the base in
    /// `refs` has moved meanwhile.
    pub(crate) fn offered_tip(&self, refs: &Refs, progress: &Progress) -> Option<Oid> {
        let Source { continued_from, base_commit, .. } = self.source();
        let tip = progress.last_delivery.as_ref().or(continued_from.as_ref())?;
        let is_open = !progress.history.merged.contains(tip);
        (is_open && self.base_tip(refs) != base_commit.as_ref()).then(|| tip.clone())
    }

    /// Says whether the base has merged the `offered` tip, or what others made of it, and the thread
    /// has commits to leave out because of that.
    pub(crate) fn note_late_merge(
        &self,
        offered: &Oid,
        refs: &Refs,
        history: &mut BranchHistory,
    ) -> Result<bool> {
        let (Some(base), known) = (self.base_tip(refs), history.merged.len()) else {
            return Ok(false);
        };
        let theirs = refs.branch(&self.source().branch).filter(|tip| !history.pushed.contains(tip));
        for tip in theirs.into_iter().chain([offered]) {
            if note_if_merged(self, base, tip, history)? {
                break;
            }
        }
        Ok(history.merged.len() > known)
    }
}

/// Says whether `base` has merged `tip`. If so, a push may replace any of its commits, whoever made
/// them, since the base has their changes.
pub(crate) fn note_if_merged(
    graph: &impl Graph,
    base: &Oid,
    tip: &Oid,
    history: &mut BranchHistory,
) -> Result<bool> {
    if !history.merged.contains(tip) && !graph.has_merged(base, tip)? {
        return Ok(false);
    }
    for commit in graph.commits(tip, [base])? {
        history.pushed.insert(commit.oid.clone());
        history.merged.insert(commit.oid);
    }
    Ok(true)
}
