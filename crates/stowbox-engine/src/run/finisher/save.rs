//! The finisher's steps that need the workspace. After them, delivery works from the run's own
//! repository, and another sandbox may have the workspace.

use stowbox_git::{InPlace, Reason, Rescue, RescueRequest, RunRepo};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::notes::Notes;
use stowbox_model::progress::{RunProgress, Touched};
use stowbox_model::record::{Ending, Record};
use stowbox_snapshot::Note;

use crate::run::handle::Run;
use crate::run::thread::NOT_MERGED;
use crate::run::{byproducts, git_sandbox, history, injection, set_aside, summary, withheld};
use crate::state::home::unless_missing;

const MAX_BYPRODUCTS_NAMED: usize = 20;
const KEPT_OUT: &str = "kept out of the branch:";

pub(super) fn save_work(run: &Run, notes: Notes) -> Result<()> {
    let progress = run.read(|entry| entry.progress.clone());
    if progress.is_saved {
        return Ok(());
    }
    injection::unlink_project(run);
    // Each step saves the work in its own way, so one that fails must not stop the next.
    let withdrawn = run.effect("withdraw", || injection::withdraw(run));
    let is_retry = progress.failed_deliveries > 0;
    let touched = if is_retry
        && run.later_runs()?.iter().any(|later| later.ending != Some(Ending::StartFailed))
    {
        // What the workspace holds now is another run's work, under that run's rules.
        let warning = "a later run has used the workspace, so nothing more is taken from it";
        run.warn(warning);
        Touched::Project
    } else if let Some(before) = &progress.before_job {
        checkpoint_and_undo(run, before)?
    } else if progress.has_run {
        checkpoint_and_rescue(run, &progress, notes)?
    } else {
        Touched::Nothing
    };
    withdrawn?;

    run.amend(|entry| {
        (entry.progress.is_saved, entry.progress.touched) = (true, touched);
        entry.record.branch.take_if(|_| entry.record.commit.is_none());
    });
    // With nothing to deliver, the record's last commit stores this.
    if run.request.needs_credentials() { run.update(|_| {}) } else { Ok(()) }
}

/// Checkpoints the workspace, before the rescue and after it.
fn checkpoint_and_rescue(run: &Run, progress: &RunProgress, notes: Notes) -> Result<Touched> {
    let restored = set_aside::put_back(run);
    let synced = history::sync(run, notes);
    let (workspace, mark) = (&run.workspace, progress.project_mark);
    // Such a run gets here only if its job is not known to have begun.
    let is_read_only = run.request.git.read_only;
    let touched = if progress.made_workspace && workspace.is_untouched(mark) {
        Touched::Nothing
    } else if is_read_only || (!run.request.has_git() && workspace.is_project_untouched(mark)) {
        Touched::HomeOrData
    } else {
        Touched::Project
    };
    // A workspace that is about to be deleted needs none.
    let is_kept = touched != Touched::Nothing || run.request.sandbox.workspace.is_some();
    let saved = if is_kept { checkpoint(run, "end of run") } else { Ok(()) };
    let was_step_open = byproducts::read(run).is_ok_and(|record| record.is_step_open());
    let has_work = !is_read_only && save_commits(run, None, notes)?;
    if has_work || was_step_open {
        checkpoint(run, "rescue commit")?;
    }
    restored.and(synced).and(saved).map(|()| if has_work { Touched::Project } else { touched })
}

/// Ends a read-only run, which has no work to rescue.
fn checkpoint_and_undo(run: &Run, before: &str) -> Result<Touched> {
    checkpoint(run, "end of run")?;
    run.effect("undo", || history::undo_project(run, before))?;
    summary::undo_job(run)?;
    checkpoint(run, "end of read-only run").map(|()| Touched::HomeOrData)
}

fn checkpoint(run: &Run, occasion: &str) -> Result<()> {
    let note = Note { message: format!("{occasion} {}", run.id), ..Note::default() };
    run.effect("checkpoint", || history::checkpoint(run, note, true, None)).map(drop)
}

/// Brings the work into the run's own repository, and says whether there was any. `open_repo` is that
/// repository, if this process has it open already.
pub(super) fn save_commits(run: &Run, open_repo: Option<&RunRepo>, notes: Notes) -> Result<bool> {
    if let Some(repo) = run.repo(open_repo)? {
        notes("Saving the work");
        run.amend(|entry| entry.progress.thread.commits = repo.branch_history());
        rescue(run, &repo)?;
    } else if let Some(dir) = &run.request.sandbox.dir {
        let survey = run.read(|entry| entry.progress.hooks.clone());
        let warnings = survey.map(|survey| survey.warnings(dir)).transpose()?;
        warnings.into_iter().flatten().for_each(|warning| run.warn(warning));
        collect_in_place(run)?;
    }
    let has_work = |rescue: &Rescue| rescue.has_commits() || rescue.work_remains;
    Ok(run.read(|entry| entry.progress.rescue.as_ref().is_some_and(has_work)))
}

fn rescue(run: &Run, repo: &RunRepo) -> Result<()> {
    let message = summary::commit_message(run)?;
    let request = RescueRequest { policy: &run.policy()?, message: &message };
    let sandbox = git_sandbox::start(run, &[])?;
    byproducts::end_step(run, repo, &*sandbox)?;
    let rescue = run.effect("rescue", || repo.rescue(&*sandbox, request))?;
    withheld::note(run, &rescue)?;
    let was_behind = run.record().warnings.iter().any(|it| it.starts_with(NOT_MERGED));
    if was_behind && repo.has_caught_up(rescue.commit.as_ref())? {
        run.amend(|entry| entry.record.warnings.retain(|it| !it.starts_with(NOT_MERGED)));
    }
    summary::record(run, repo, &rescue)?;
    run.amend(|entry| {
        note_rescue(&mut entry.record, &rescue);
        // What an earlier task delivered is not delivered again: it may have been merged since.
        let progress = &mut entry.progress;
        let is_same = |earlier: &Rescue| {
            (&earlier.commit, &earlier.side_branches) == (&rescue.commit, &rescue.side_branches)
        };
        if !progress.rescue.as_ref().is_some_and(is_same) && rescue.has_commits() {
            (progress.delivery, progress.is_proposed, entry.record.pushed) = (None, false, false);
            entry.record.commit.clone_from(&rescue.commit);
        }
        progress.thread.base_commit = rescue.base.clone().or(progress.thread.base_commit.take());
        progress.rescue = Some(rescue);
    });
    Ok(())
}

/// Brings the commits of a run in the user's own folder into its repository, as a branch.
fn collect_in_place(run: &Run) -> Result<()> {
    let Some(in_place) = InPlace::open(&run.local_git(), &run.git_folder())? else { return Ok(()) };
    let in_place = in_place.with_commit_rules(run.commit_rules()?);
    let sandbox = git_sandbox::start(run, in_place.mounts())?;
    byproducts::end_step(run, in_place.repo(), &*sandbox)?;
    let (rescue, delivery) = in_place.collect(&*sandbox, &run.policy()?)?;
    run.amend(|entry| {
        note_rescue(&mut entry.record, &rescue);
        entry.progress.thread.commits = in_place.repo().branch_history();
        super::deliver::note_delivery(entry, &delivery);
        let private = in_place.mounts().iter().find(|mount| mount.writable && rescue.work_remains);
        entry.progress.withheld_commits = private.map(|mount| mount.source.clone());
    });
    Ok(())
}

/// Moves a host folder's private git directory out of the run's scratch folder, if it has the only
/// copy of some commits.
pub(super) fn keep_withheld_commits(run: &Run) -> Result<()> {
    let Some(private) = run.read(|entry| entry.progress.withheld_commits.clone()) else {
        return Ok(());
    };
    let kept = run.workspace.withheld_commits_of(&run.id);
    unless_missing(std::fs::rename(private, &kept)).cannot("keep the withheld commits")?;
    run.warn(format_args!("the commits as they were made are kept in {}", kept.display()));
    Ok(())
}

fn note_rescue(record: &mut Record, rescue: &Rescue) {
    record.changes = rescue.commit.is_some().then_some(rescue.size).or(record.changes);
    if let Some(reason) = &rescue.branch_not_updated {
        record.warn(format_args!("the workspace's own branch lacks the rescue commit: {reason}"));
    }
    if let Some(unfinished) = &rescue.unfinished {
        record.warn(format_args!("the work is unfinished: {unfinished}"));
    }
    if rescue.is_detached {
        record.warn(
            "HEAD was detached and lacks commits of the branch, so its work is on a side branch",
        );
    }
    if let Some(hooks) = &rescue.skipped_hooks {
        record.warn(format_args!(
            "the uncommitted files were committed without the repository's hooks ({hooks})"
        ));
    }
    for commit in &rescue.unsigned {
        record.warn(format_args!("{} is someone else's commit, and is not signed", commit.short()));
    }
    let summaries = [
        (Reason::Byproduct, "kept out of the branch: what setup or the check wrote in"),
        (Reason::Rewritten, "the branch has the job's version, and not setup's or the check's, of"),
    ];
    // What an earlier task left out may be in the branch by now. A rescue names all that is not.
    record.warnings.retain(|warning| !warning.starts_with(KEPT_OUT));
    for withheld in &rescue.withheld {
        if withheld.reason == Reason::UncertainChange {
            record.warn(withheld);
        } else if summaries.iter().all(|(reason, _)| *reason != withheld.reason) {
            record.warn(format_args!("{KEPT_OUT} {withheld}"));
        }
    }
    for (reason, summary) in summaries {
        let mut all = rescue.withheld.iter().filter(|it| it.reason == reason).map(|it| &*it.path);
        let named = Vec::from_iter(all.by_ref().take(MAX_BYPRODUCTS_NAMED)).join(", ");
        match all.count() {
            0 if named.is_empty() => {}
            0 => record.warn(format_args!("{summary} {named}")),
            more => record.warn(format_args!("{summary} {named}, and {more} more")),
        }
    }
    for path in &rescue.flattened {
        record.warn(format_args!(
            "{path} was a repository of its own; its files were committed as plain files"
        ));
    }
}
