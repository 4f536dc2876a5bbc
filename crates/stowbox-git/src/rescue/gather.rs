//! Copies the project's commits into the run's repository, and assigns each to a branch.

use std::collections::{BTreeMap, BTreeSet};

use super::lfs::ProjectStore;
use super::measure::measure;
use super::project::{Project, Tip, TipSource, UNPUSHED_REFS, WITHHELD_REFS, WORKTREE_REFS};
use crate::refs::Refs;
use crate::state_file::Progress;
use crate::validate::Rebuilt;
use crate::{
    Branch, BranchName, Oid, Policy, Reason, Rescue, Result, RunRepo, Unfinished, Withheld,
};

/// The project's commits, in a form that may be pushed.
pub(super) struct Gathered {
    /// The commit for the run's branch, changed or not.
    pub(super) work: Oid,
    /// `work` corresponds to the project's `HEAD` and files, so the project's branch can move to
    /// it.
    pub(super) is_checked_out: bool,
    /// The project's `HEAD` and files, if they go to a side branch and not to the run's.
    pub(super) detached: Option<Oid>,
    pub(super) side_branches: Vec<Branch>,
    /// Refs that the project needs so as to lose no commit when its branch moves.
    pub(super) kept: Refs,
    /// The violations, each with the commit that it was removed from.
    pub(super) removed: Vec<(Oid, Withheld)>,
    rebuilt: Rebuilt,
    /// Other people's commits that lack the signature which the run's own have.
    unsigned: Vec<Oid>,
}

impl Project<'_> {
    /// Gathers `top`, which is `HEAD` or a rescue commit on it, and the other tips.
    pub(super) fn gather(
        &self,
        top: &Oid,
        refs: &Refs,
        policy: &Policy,
        progress: &mut Progress,
    ) -> Result<Gathered> {
        let whole = self.assign_commits(top, refs, policy, progress, None)?;
        if policy.no_push {
            return Ok(whole);
        }
        let earlier = progress.lfs_upload_failure;
        if earlier.is_some() {
            let removed = self.assign_commits(top, refs, policy, progress, earlier)?;
            // If rebuilt commits were already pushed, the originals cannot be pushed on top of
            // them.
            for sent in progress.branches.values().flat_map(|pushes| &pushes.sent) {
                if removed.reaches(self.repo, sent)? && !whole.reaches(self.repo, sent)? {
                    return Ok(removed);
                }
            }
        }
        progress.lfs_upload_failure = self.try_upload(&Vec::from_iter(whole.tips()), refs, earlier);
        match progress.lfs_upload_failure {
            None => Ok(whole),
            upload_failure => self.assign_commits(top, refs, policy, progress, upload_failure),
        }
    }

    fn assign_commits(
        &self,
        top: &Oid,
        refs: &Refs,
        policy: &Policy,
        progress: &Progress,
        upload_failure: Option<Reason>,
    ) -> Result<Gathered> {
        let (repo, branch) = (self.repo, &self.repo.source().branch);
        let is_own =
            |tip: &&Tip| matches!(&tip.source, TipSource::Ref(name) if *name == branch.to_ref());
        let is_new = |tip: &&Tip| {
            matches!(tip.source, TipSource::Withheld) || !progress.inherited.contains(&tip.commit)
        };
        let tips = self.state.tips.iter().filter(|tip| is_own(tip) || is_new(tip));
        let tips = tips.filter(|tip| self.state.head.as_ref() != Some(&tip.commit));
        let commits: Vec<_> = tips.clone().map(|tip| &tip.commit).chain([top]).collect();
        self.export(&commits)?;
        let store = ProjectStore { project: self, upload_failure };
        let validation = repo.validate(&commits, refs, policy, &store)?;
        let mut rebuilt = validation.rebuild(repo, policy)?;

        let mut kept = Refs::default();
        let removed_work = validation.violations().any(|(_, what)| what.reason.is_work());
        let originals = self.state.head.iter().chain(tips.clone().map(|tip| &tip.commit));
        for commit in originals.filter(|it| removed_work && rebuilt.replacement(it) != *it) {
            kept.0.insert(format!("{WITHHELD_REFS}{commit}"), commit.clone());
        }
        let allowed: Vec<_> = commits.iter().map(|commit| rebuilt.replacement(commit)).collect();
        let rewritten = repo.apply_commit_rules(&allowed, refs, progress)?;
        rebuilt.follow(&rewritten);

        // If the agent ends with someone else's commit checked out, that commit is not its work.
        let mut work = rebuilt.replacement(top);
        let is_on_other_commit = !self.is_on(branch)
            && !rebuilt.is_new(work)
            && progress.delivered.as_ref() != Some(work);
        // A branch that the agent has deleted is still where it was pushed to.
        let own = self.state.tips.iter().find(is_own).map(|tip| rebuilt.replacement(&tip.commit));
        let own = own.or(progress.delivered.as_ref()).or(repo.source().continued_from.as_ref());
        let is_sent_aside = |commit: &Oid| {
            let mut branches = progress.branches.iter();
            branches.any(|(name, pushes)| name != branch && pushes.sent.contains(commit))
        };
        // Half a rebase, or a look at an older commit, must not replace what people are reviewing.
        let offered = refs.branch(branch).filter(|tip| progress.merged_tip.as_ref() != Some(tip));
        let is_detached = match own.zip(offered).filter(|_| self.state.head_ref.is_none()) {
            Some((own, tip)) if rebuilt.is_new(work) || is_sent_aside(work) => {
                !repo.contains(work, own)? && !repo.contains(work, tip)?
            }
            _ => false,
        };
        let detached = is_detached.then(|| work.clone());
        let is_elsewhere = is_on_other_commit || is_detached;
        let is_checked_out = !is_elsewhere || own.is_none_or(|own| own == work);
        if let Some(own) = own.filter(|_| is_elsewhere) {
            work = own;
        }

        let mut sides = BTreeMap::new();
        let mut seen = BTreeSet::from([work]);
        let head = is_detached.then(|| Tip { commit: top.clone(), source: TipSource::Detached });
        for tip in tips.chain(&head) {
            let commit = rebuilt.replacement(&tip.commit);
            // The work is about to replace these, though the agent only left them for another branch.
            let is_left = is_own(&tip) && progress.history.pushed.contains(commit);
            if !(rebuilt.is_new(commit) || is_sent_aside(commit) || is_left)
                || !seen.insert(commit)
                || repo.contains(work, commit)?
            {
                continue;
            }
            let mut name = side_name(branch, tip, policy);
            if sides.contains_key(&name) {
                name = BranchName::new(format!("{name}-{}", commit.short()))?;
            }
            if is_own(&tip)
                || !matches!(
                    tip.source,
                    TipSource::Ref(_) | TipSource::Stash | TipSource::Worktree(_)
                )
            {
                kept.0.insert(name.to_ref(), tip.commit.clone());
            }
            let marks = [
                matches!(tip.source, TipSource::Worktree(_)).then_some(WORKTREE_REFS),
                policy.no_push.then_some(UNPUSHED_REFS),
            ];
            for prefix in marks.into_iter().flatten() {
                kept.0.insert(format!("{prefix}{}", tip.commit), tip.commit.clone());
            }
            sides.insert(name, commit.clone());
        }
        Ok(Gathered {
            work: work.clone(),
            is_checked_out,
            detached,
            side_branches: sides
                .into_iter()
                .map(|(name, commit)| Branch { name, commit })
                .collect(),
            kept,
            removed: validation
                .violations()
                .map(|(commit, what)| (commit.clone(), what.clone()))
                .collect(),
            rebuilt,
            unsigned: rewritten.unsigned,
        })
    }
}

fn side_name(branch: &BranchName, tip: &Tip, policy: &Policy) -> BranchName {
    let short = tip.commit.short();
    let name = match &tip.source {
        TipSource::Stash => return branch.side(&format!("stash-{short}")),
        TipSource::Detached => return branch.side(&format!("detached-{short}")),
        TipSource::Worktree(name) => {
            return branch.side(&format!("worktree-{}", policy.show(name.as_bytes())));
        }
        TipSource::Ref(name) if *name != branch.to_ref() => policy.show(name.as_bytes()),
        TipSource::Ref(_) | TipSource::Operation | TipSource::Withheld => {
            return branch.side(&format!("previous-{short}"));
        }
    };
    match name.strip_prefix("refs/heads/") {
        Some(name) => name
            .parse()
            .ok()
            .filter(|name| branch.covers(name))
            .unwrap_or_else(|| branch.side(name)),
        None => branch.side(&name.replacen("refs/tags/", "tag-", 1)),
    }
}

impl Gathered {
    fn tips(&self) -> impl Iterator<Item = &Oid> {
        self.side_branches.iter().map(|side| &side.commit).chain([&self.work])
    }

    /// Returns the commit that the project gets in place of `commit`.
    pub(super) fn replacement(&self, commit: &Oid) -> Oid {
        self.rebuilt.replacement(commit).clone()
    }

    fn reaches(&self, repo: &RunRepo, commit: &Oid) -> Result<bool> {
        self.tips().try_fold(false, |found, tip| Ok(found || repo.contains(tip, commit)?))
    }

    /// Returns the part of the report that depends only on the commits.
    pub(super) fn report(
        &self,
        repo: &RunRepo,
        refs: &Refs,
        policy: &Policy,
        progress: &Progress,
    ) -> Result<Rescue> {
        let changed = self.is_change(repo, refs, progress)?;
        let commit = if changed { Some(self.work.clone()) } else { progress.delivered.clone() };
        let mut report = Rescue { side_branches: self.side_branches.clone(), ..Rescue::default() };
        if let Some(commit) = &commit {
            let measure = measure(repo, repo.base_tip(refs), commit)?;
            let conflicted: Vec<_> =
                measure.conflicted.iter().map(|path| policy.show(path)).collect();
            report.unfinished =
                (!conflicted.is_empty()).then_some(Unfinished::Conflicts(conflicted));
            (report.size, report.base) = (measure.size, repo.base_tip(refs).cloned());
        }
        let is_detached = self.detached.is_some();
        Ok(Rescue { commit, unsigned: self.unsigned.clone(), is_detached, ..report })
    }

    /// Returns whether the branch has to move. A fast-forward to the base is no reason.
    fn is_change(&self, repo: &RunRepo, refs: &Refs, progress: &Progress) -> Result<bool> {
        let source = repo.source();
        if repo.is_ahead_of(&self.work, refs, progress)? {
            return Ok(true);
        }
        if progress
            .pushed_head
            .as_ref()
            .is_some_and(|idle| *self.rebuilt.replacement(idle) == self.work)
        {
            return Ok(false);
        }
        if self.rebuilt.is_new(&self.work) {
            return Ok(true);
        }
        let base = repo.base_tip(refs).filter(|_| source.continued_from.is_none());
        for unchanged in source.start().into_iter().chain(base) {
            if repo.contains(unchanged, &self.work)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
