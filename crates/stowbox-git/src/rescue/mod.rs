//! Saves whatever the agent left in the project as commits that may be pushed.
//!
//! The project's files are never changed. Its refs and index change last, after the work is in the
//! run's repository and the result is in the state file, so a rescue that is killed at any point
//! gives the same result when it is repeated.

mod byproducts;
mod exclude;
mod filters;
mod gather;
mod installed;
mod lfs;
mod linked_worktree;
mod measure;
mod mtimes;
mod preview;
mod project;
mod stage;
mod steps;
mod subject;
mod submodules;
mod untracked;
mod withheld;
mod worktrees;

use std::collections::BTreeSet;

pub(crate) use self::filters::ProjectFilters;
use self::gather::Gathered;
pub use self::preview::Preview;
use self::project::Project;
pub(crate) use self::project::UNPUSHED_REFS;
use self::stage::{Staged, stage};
pub use self::subject::CHANGED_FILES;
pub use self::untracked::Environment;
use crate::refs::Refs;
use crate::state_file::Progress;
use crate::validate::paths_since_fork;
use crate::{
    Error, GitSandbox, Oid, Policy, Reason, Rescue, Result, RunRepo, Unfinished, Withheld,
};

/// How to rescue.
#[derive(Debug, Clone, Copy)]
pub struct RescueRequest<'a> {
    /// What may be pushed. The rest stays in the workspace.
    pub policy: &'a Policy,
    /// The message of the commit that takes the uncommitted files.
    pub message: &'a str,
}

/// The project's files and commits, safe in the run's repository.
struct Saved<'a> {
    project: Project<'a>,
    staged: Staged,
    /// What is withheld in the linked worktrees.
    in_worktrees: Vec<Withheld>,
    /// What is withheld in earlier runs' commits.
    in_history: Vec<Withheld>,
    /// `HEAD`, or the rescue commit on top of it.
    top: Oid,
    gathered: Gathered,
}

impl RunRepo {
    /// Commits what is uncommitted, gathers all that the remote lacks, and puts the project on the
    /// run's branch. It uses the network only to upload new LFS files, and succeeds without it.
    ///
    /// No process may be changing the project. It can be called any number of times in a run.
    pub fn rescue(&self, sandbox: &dyn GitSandbox, request: RescueRequest<'_>) -> Result<Rescue> {
        let mut progress = self.progress();
        let refs = self.refs()?;
        let saved = (self.open_project(sandbox))
            .and_then(|project| save(project, request, &refs, &mut progress));
        let saved = match (saved, progress.delivered.as_ref().or(self.source().start())) {
            (Err(Error::Failed { .. }), Some(anchor)) => {
                save(Project::on_top_of(self, sandbox, anchor)?, request, &refs, &mut progress)?
            }
            (saved, _) => saved?,
        };

        let mut report = saved.report(&refs, request.policy, &mut progress)?;
        if progress.rescue.as_ref() != Some(&report) && report != Rescue::default() {
            progress.rescue = Some(report.clone());
            self.save(&progress)?;
        }
        match saved.update_branch(request.policy) {
            Err(error @ Error::Failed { .. }) => {
                report.branch_not_updated = Some(request.policy.show(error.to_string().as_bytes()));
            }
            other => other?,
        }
        Ok(report)
    }

    /// Gathers the commits, and leaves the project's own files alone.
    pub(crate) fn gather_commits(
        &self,
        sandbox: &dyn GitSandbox,
        policy: &Policy,
    ) -> Result<Rescue> {
        let (mut progress, refs) = (self.progress(), self.refs()?);
        let mut project = self.open_project(sandbox)?;
        let in_worktrees = project.save_worktrees(policy)?;
        let state = &project.state;
        let Some(top) = state.head.as_ref().or(state.tips.first().map(|tip| &tip.commit)) else {
            return Ok(Rescue::default());
        };
        let gathered = project.gather(top, &refs, policy, &mut progress)?;
        let mut report = gathered.report(self, &refs, policy, &progress)?;
        let removed = gathered.removed.into_iter().map(|(_, what)| what);
        report.withheld = Vec::from_iter(BTreeSet::from_iter(removed.chain(in_worktrees)));
        report.work_remains = report.withheld.iter().any(|what| what.reason.is_work());
        self.mark_rewritten(&mut report, &refs, policy).map(|()| report)
    }

    /// Marks the byproducts at paths where the branch has the job's own version.
    fn mark_rewritten(&self, report: &mut Rescue, refs: &Refs, policy: &Policy) -> Result<()> {
        let byproducts = report
            .withheld
            .iter_mut()
            .filter(|it| matches!(it.reason, Reason::Byproduct | Reason::UncertainAuthor));
        let mut byproducts = byproducts.peekable();
        let Some((commit, _)) = report.commit.as_ref().zip(byproducts.peek()) else {
            return Ok(());
        };
        let base = self.base_tip(refs).cloned().unwrap_or_else(|| self.spec.format.empty_tree());
        let changed = paths_since_fork(self, &base, commit)?;
        let changed: BTreeSet<_> = changed.iter().map(|path| policy.show(path)).collect();
        for withheld in byproducts.filter(|it| changed.contains(&it.path)) {
            withheld.reason = match withheld.reason {
                Reason::Byproduct => Reason::Rewritten,
                _ => Reason::UncertainChange,
            };
        }
        Ok(())
    }
}

fn save<'a>(
    mut project: Project<'a>,
    request: RescueRequest<'_>,
    refs: &Refs,
    progress: &mut Progress,
) -> Result<Saved<'a>> {
    let repo = project.repo;
    let head = project.related_head()?;
    let mut staged = stage(&project, request.policy)?;
    project.exclude_byproducts(&mut staged)?;
    let mut in_worktrees = project.find_checkouts(request.policy)?;
    in_worktrees.extend(project.save_worktrees(request.policy)?);
    let unchanged = project.state.head_tree.as_ref() == Some(&staged.tree);
    let top = if staged.tree == repo.spec.format.empty_tree()
        && !(unchanged && project.state.shared.contains(&head))
    {
        // Deleting every file is more likely an accident than the task.
        staged.withheld.insert(b".".into(), Reason::Emptied);
        let anchor = progress.delivered.as_ref().or(repo.source().start());
        anchor.filter(|_| unchanged).unwrap_or(&head).clone()
    } else if unchanged {
        head
    } else {
        commit(&project, &staged.tree, &head, request, progress)?
    };
    let in_history = project.review_withheld(&progress.inherited, &top, refs, request.policy)?;
    let gathered = project.gather(&top, refs, request.policy, progress)?;
    // A later rescue finds the project at the replacement, which is no more work than the original.
    progress.pushed_head = progress.pushed_head.as_ref().map(|head| gathered.replacement(head));
    Ok(Saved { project, staged, in_worktrees, in_history, top, gathered })
}

fn commit(
    project: &Project<'_>,
    tree: &Oid,
    head: &Oid,
    request: RescueRequest<'_>,
    progress: &mut Progress,
) -> Result<Oid> {
    let parents = [head].into_iter().chain(&project.state.merge_head);
    let mut args = vec![tree.as_str()];
    args.extend(parents.flat_map(|parent| ["-p", parent.as_str()]));
    let content = args.join(" ");
    let commit_date = progress.commit_date.take().filter(|(earlier, _)| *earlier == content);
    let (_, time) = progress
        .commit_date
        .insert(commit_date.unwrap_or_else(|| (content, jiff::Timestamp::now().as_second())));
    let date = format!("@{time} +0000");

    let text = project.with_changed_files(request.message, head, tree)?.replace('\0', "");
    let text = Some(text.trim()).filter(|text| !text.is_empty()).unwrap_or("Save uncommitted work");
    let prefix = if project.state.operation.is_some() { "WIP: " } else { "" };
    let message = request.policy.mask(format!("{prefix}{text}\n").as_bytes());
    project.commit(tree, head, &date, &message)
}

impl Saved<'_> {
    fn report(&self, refs: &Refs, policy: &Policy, progress: &mut Progress) -> Result<Rescue> {
        let state = &self.project.state;
        let mut report = self.gathered.report(self.project.repo, refs, policy, progress)?;

        // The next rescue will see the files again, but not the agent's commits as they were.
        let held =
            self.staged.withheld.iter().map(|(path, why)| Withheld::new(policy.show(path), *why));
        let mut withheld: BTreeSet<_> = held.chain(self.in_worktrees.clone()).collect();
        for (commit, what) in &self.gathered.removed {
            let from_files = *commit == self.top && state.head.as_ref() != Some(commit);
            if from_files { &mut withheld } else { &mut progress.removed }.insert(what.clone());
        }
        progress
            .removed
            .extend(withheld.iter().filter(|what| what.reason == Reason::NestedHistory).cloned());
        withheld.extend(progress.removed.iter().cloned());
        // Several refs may reach one withheld commit.
        let mut named: BTreeSet<_> = withheld.iter().map(|what| what.path.clone()).collect();
        withheld.extend(self.in_history.iter().filter(|it| named.insert(it.path.clone())).cloned());
        report.withheld = Vec::from_iter(withheld);
        self.project.repo.mark_rewritten(&mut report, refs, policy)?;
        report.work_remains = state.keeps_history
            || !state.withheld.0.is_empty()
            || report.withheld.iter().any(|what| what.reason.is_work());

        let earlier = progress.rescue.as_ref();
        let mut flattened =
            BTreeSet::from_iter(self.staged.flattened.iter().map(|it| policy.show(it)));
        flattened.extend(earlier.iter().flat_map(|earlier| earlier.flattened.clone()));
        report.flattened = Vec::from_iter(flattened);

        let earlier = earlier.filter(|earlier| earlier.commit == report.commit);
        let has_committed = state.head.as_ref() != Some(&self.top) && report.commit.is_some();
        report.skipped_hooks = (state.hooks.clone().filter(|_| has_committed))
            .or(earlier.and_then(|earlier| earlier.skipped_hooks.clone()));
        let unfinished = (state.operation.clone().map(Unfinished::Operation))
            .or(self.project.agent_dir.is_none().then_some(Unfinished::HistoryUnusable))
            .or(earlier.and_then(|earlier| earlier.unfinished.clone()))
            .or(report.unfinished.take());
        report.unfinished = unfinished.filter(|_| report.has_commits());
        Ok(report)
    }

    fn update_branch(&self, policy: &Policy) -> Result<()> {
        let Self { project, staged, top, gathered, .. } = self;
        let state = &project.state;
        let emptied = staged.withheld.values().any(|reason| *reason == Reason::Emptied);
        let in_order = state.head.as_ref() == Some(&gathered.work)
            && project.is_on(&project.repo.source().branch)
            && state.operation.is_none()
            && !staged.index_was_stale;
        if let Some(detached) = gathered.detached.as_ref().filter(|_| !emptied) {
            project.update_branch(detached, top, &gathered.kept, true)?;
        } else if emptied || in_order || !gathered.is_checked_out {
            project.update_refs(&gathered.kept.to_updates())?;
        } else {
            project.update_branch(&gathered.work, top, &gathered.kept, false)?;
        }
        let taken_over = state.unpushed.0.keys().filter(|_| !policy.no_push);
        let released = state.released.iter().filter(|name| !gathered.kept.0.contains_key(*name));
        project.update_refs(
            &taken_over.chain(released).map(|name| format!("delete {name}\n")).collect::<String>(),
        )
    }
}
