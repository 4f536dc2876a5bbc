//! The finisher's steps that use the remote: the push and the pull request.

use stowbox_git::{BranchName, Delivery, Rescue, RunRepo};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::notes::Notes;
use stowbox_model::record::{Ending, Record};

use super::{description, pull_request};
use crate::run::handle::Run;
use crate::run::origin::Origin;
use crate::state::database::Entry;

/// `incomplete_reason` says why the work may be incomplete, and makes the pull request a draft.
pub(super) fn deliver(
    run: &Run,
    open_repo: Option<&RunRepo>,
    incomplete_reason: Option<String>,
    notes: Notes,
) -> Result<()> {
    let Entry { record, progress } = run.read(Entry::clone);
    let rescue = progress.rescue.filter(|_| !run.request.git.no_push);
    let Some((mut rescue, origin)) = rescue.zip(run.origin()?) else { return Ok(()) };
    match progress.is_chosen {
        Some(false) => return give_own_branch(run),
        None if run.request.internal.lineage.is_attempt && !rescue.has_commits() => return Ok(()),
        None if run.request.internal.lineage.is_attempt => {
            let message = "this is one of several attempts, and has not been chosen";
            return Err(Error::new(ErrorKind::Conflict, message)
                .with_hint(format_args!("Choose it with `stowbox deliver {}`.", run.id)));
        }
        _ => {}
    }
    if progress.is_superseded {
        rescue.commit = None;
    }
    if progress.delivery.is_none() && rescue.has_commits() {
        notes("Pushing");
        push(run, open_repo, &origin, &rescue, incomplete_reason.is_some())?;
    }
    // A follow-up that never began has nothing to say of the thread's work.
    let has_no_say = record.ending == Some(Ending::StartFailed) && record.thread != record.id;
    if !progress.is_proposed && !run.request.git.no_pr && !progress.is_superseded && !has_no_say {
        let reason = run.read(conflict).or(incomplete_reason);
        let reason = reason.or_else(|| rescue.unfinished.map(|it| it.to_string()));
        let reason = reason.or(description::unchecked_reason(run)?);
        pull_request::open_or_update(run, &origin, reason, notes)?;
    }
    Ok(())
}

/// Attempts share a branch's name, which the chosen one's thread keeps.
fn give_own_branch(run: &Run) -> Result<()> {
    let name = |shared| BranchName::new(format!("{shared}-{}", &run.id.as_str()[..4]));
    let own = run.request.git.branch.as_ref().map(name).transpose()?;
    run.amend(|entry| entry.progress.thread.branch = own);
    Ok(())
}

/// Says, as a clause, why the thread's branch lacks the run's work, if it does.
fn conflict(Entry { progress, .. }: &Entry) -> Option<String> {
    let delivery = progress.delivery.as_ref().filter(|delivery| delivery.diverted.is_some())?;
    let beside = &delivery.head.as_ref()?.name;
    (progress.thread.branch.as_ref() != Some(beside)).then(|| {
        format!("its latest work conflicts with other people's commits, and is on {beside}")
    })
}

fn push(
    run: &Run,
    open_repo: Option<&RunRepo>,
    origin: &Origin,
    rescue: &Rescue,
    is_incomplete: bool,
) -> Result<()> {
    let repo = run.repo(open_repo)?.ok_or_else(|| {
        Error::new(ErrorKind::Failed, "the run's own repository has been deleted")
            .with_hint(format_args!("The work is in the workspace {}.", run.workspace.name))
    })?;
    let pushed = run.effect("push", || {
        if is_incomplete { repo.push_incomplete(rescue) } else { repo.push(rescue) }
    });
    // A push that failed may have reached the remote.
    run.amend(|entry| entry.progress.thread.commits = repo.branch_history());
    let delivery = pushed.map_err(|error| match error {
        // A folder that was there at the start is most likely on a disk that is not mounted now.
        stowbox_git::Error::NoRepository { .. } if origin.remote.is_local() => {
            Error::from(error).into_temporary()
        }
        other => origin.explain_push_failure(other),
    })?;
    if let Some(head) = &delivery.head {
        let sources = run.read(|entry| entry.progress.thread.source_branches.clone());
        let overlapping = repo.overlapping(&head.commit, &sources)?;
        run.amend(|entry| entry.progress.thread.overlapping = overlapping);
    }
    run.update(|entry| {
        note_delivery(entry, &delivery);
        entry.record.pushed |= delivery.head.is_some();
        entry.progress.delivery = Some(delivery);
    })
}

pub(super) fn note_delivery(Entry { record, progress }: &mut Entry, delivery: &Delivery) {
    let thread = &mut progress.thread;
    record.side_branches.clone_from(&delivery.side_branches);
    thread.side_branches.extend(delivery.side_branches.iter().map(|side| side.name.clone()));
    if progress.is_superseded {
        return;
    }
    record.branch = delivery.head.as_ref().map(|head| head.name.clone());
    record.commit = delivery.head.as_ref().map(|head| head.commit.clone());
    let Some(head) = &delivery.head else { return };
    if let Some(reason) = delivery.diverted {
        record.warn(format_args!("the work is on {}, because {reason}", head.name));
    }
    // A thread stays with the branch that its work first reached.
    if delivery.diverted.is_none() || !thread.commits.has_delivered() {
        thread.branch = Some(head.name.clone());
    }
    if let Some(other) = &thread.stacked_on {
        record.warn(format_args!("this work is stacked on {other}, which is to be merged first"));
    }
    for other in &thread.overlapping {
        record.warn(format_args!(
            "this work holds commits of {other}, which has its own pull request"
        ));
    }
    warn_of_history(record, &head.name, delivery);
}

fn warn_of_history(record: &mut Record, branch: &BranchName, delivery: &Delivery) {
    for replaced in &delivery.replaced {
        let side = delivery.side_branches.iter().find(|side| side.commit == replaced.tip);
        let kept = side.map_or("the workspace's checkpoints", |side| side.name.as_str());
        record.warn(format_args!("this run took {replaced} off {branch}; kept in {kept}"));
    }
    if let Some(removed) = &delivery.removed {
        record.warn(format_args!(
            "someone took {removed} off {branch}; not pushed again, and kept in the workspace's checkpoints"
        ));
    }
    for (commit, subject) in &delivery.added {
        record
            .warn(format_args!("stowbox added a commit to {branch}: {} {subject}", commit.short()));
    }
}
