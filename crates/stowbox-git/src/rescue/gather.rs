//! Brings the project's commits into the run's repository, and decides where each belongs.

use std::collections::{BTreeMap, BTreeSet};

use super::lfs::ProjectStore;
use super::measure::measure;
use super::project::{Holder, Project, Tip, UNPUSHED_REFS, WITHHELD_REFS, WORKTREE_REFS};
use crate::ledger::Progress;
use crate::refs::Refs;
use crate::vet::Cleaned;
use crate::{
    Branch, BranchName, Oid, Policy, Reason, Rescue, Result, RunRepo, Unfinished, Withheld,
};

/// The project's commits, in a form that may be pushed.
pub(super) struct Gathered {
    /// What the run's branch should hold, changed or not.
    pub(super) work: Oid,
    /// `work` stands for the project's `HEAD` and files, so the project can be put on it.
    pub(super) is_checked_out: bool,
    pub(super) side_branches: Vec<Branch>,
    /// Refs that the project needs so as to lose no commit when its branch moves.
    pub(super) kept: Refs,
    /// The offences, each with the commit that it was cut from.
    pub(super) cut: Vec<(Oid, Withheld)>,
    cleaned: Cleaned,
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
        let whole = self.sort_commits(top, refs, policy, progress, None)?;
        if policy.no_push {
            return Ok(whole);
        }
        let earlier = progress.lfs_obstacle;
        if earlier.is_some() {
            let cut = self.sort_commits(top, refs, policy, progress, earlier)?;
            // The originals cannot follow commits that were sent in their place.
            for sent in progress.branches.values().flat_map(|pushes| &pushes.sent) {
                if cut.reaches(self.repo, sent)? && !whole.reaches(self.repo, sent)? {
                    return Ok(cut);
                }
            }
        }
        progress.lfs_obstacle = self.try_upload(&Vec::from_iter(whole.tips()), refs, earlier);
        match progress.lfs_obstacle {
            None => Ok(whole),
            obstacle => self.sort_commits(top, refs, policy, progress, obstacle),
        }
    }

    fn sort_commits(
        &self,
        top: &Oid,
        refs: &Refs,
        policy: &Policy,
        progress: &Progress,
        obstacle: Option<Reason>,
    ) -> Result<Gathered> {
        let (repo, branch) = (self.repo, &self.repo.source().branch);
        let is_own =
            |tip: &&Tip| matches!(&tip.holder, Holder::Ref(name) if *name == branch.to_ref());
        let is_new = |tip: &&Tip| {
            matches!(tip.holder, Holder::Withheld) || !progress.inherited.contains(&tip.commit)
        };
        let tips = self.state.tips.iter().filter(|tip| is_own(tip) || is_new(tip));
        let tips = tips.filter(|tip| self.state.head.as_ref() != Some(&tip.commit));
        let commits: Vec<_> = tips.clone().map(|tip| &tip.commit).chain([top]).collect();
        self.export(&commits)?;
        let supply = ProjectStore { project: self, obstacle };
        let verdict = repo.vet(&commits, refs, policy, &supply)?;
        let cleaned = verdict.rebuild(repo, policy)?;

        // An agent that ends by looking at someone else's commit has not made that its work.
        let mut work = cleaned.counterpart(top);
        let visiting = !self.is_on(branch)
            && !cleaned.is_new(work)
            && progress.delivered.as_ref() != Some(work);
        let own = tips.clone().find(is_own).map(|tip| cleaned.counterpart(&tip.commit));
        let is_checked_out = !visiting || own.is_none_or(|own| own == work);
        if let Some(own) = own.filter(|_| visiting) {
            work = own;
        }

        let mut kept = Refs::default();
        let cut_work = verdict.offences().any(|(_, what)| what.reason.is_work());
        let originals = self.state.head.iter().chain(tips.clone().map(|tip| &tip.commit));
        for commit in originals.filter(|it| cut_work && cleaned.counterpart(it) != *it) {
            kept.0.insert(format!("{WITHHELD_REFS}{commit}"), commit.clone());
        }
        let mut sides = BTreeMap::new();
        let mut seen = BTreeSet::from([work]);
        for tip in tips {
            let commit = cleaned.counterpart(&tip.commit);
            let sent = progress
                .branches
                .iter()
                .any(|(name, pushes)| name != branch && pushes.sent.contains(commit));
            if !(cleaned.is_new(commit) || sent)
                || !seen.insert(commit)
                || repo.contains(work, commit)?
            {
                continue;
            }
            let mut name = side_name(branch, tip, policy);
            if sides.contains_key(&name) {
                name = BranchName::new(format!("{name}-{}", commit.short()))?;
            }
            if is_own(&tip) || matches!(tip.holder, Holder::Operation | Holder::Withheld) {
                kept.0.insert(name.to_ref(), tip.commit.clone());
            }
            let marks = [
                matches!(tip.holder, Holder::Worktree(_)).then_some(WORKTREE_REFS),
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
            side_branches: sides
                .into_iter()
                .map(|(name, commit)| Branch { name, commit })
                .collect(),
            kept,
            cut: verdict.offences().map(|(commit, what)| (commit.clone(), what.clone())).collect(),
            cleaned,
        })
    }
}

fn side_name(branch: &BranchName, tip: &Tip, policy: &Policy) -> BranchName {
    let short = tip.commit.short();
    let name = match &tip.holder {
        Holder::Stash => return branch.side(&format!("stash-{short}")),
        Holder::Worktree(name) => {
            return branch.side(&format!("worktree-{}", policy.show(name.as_bytes())));
        }
        Holder::Ref(name) if *name != branch.to_ref() => policy.show(name.as_bytes()),
        Holder::Ref(_) | Holder::Operation | Holder::Withheld => {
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

    fn reaches(&self, repo: &RunRepo, commit: &Oid) -> Result<bool> {
        self.tips().try_fold(false, |found, tip| Ok(found || repo.contains(tip, commit)?))
    }

    /// The part of the report that follows from the commits alone.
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
            report.size = measure.size;
        }
        Ok(Rescue { commit, ..report })
    }

    /// Neither standing still nor catching up with the base is a change.
    fn is_change(&self, repo: &RunRepo, refs: &Refs, progress: &Progress) -> Result<bool> {
        let source = repo.source();
        if progress
            .idle_head
            .as_ref()
            .is_some_and(|idle| *self.cleaned.counterpart(idle) == self.work)
        {
            return Ok(false);
        }
        if self.cleaned.is_new(&self.work) {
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
