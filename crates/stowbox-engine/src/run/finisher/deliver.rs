//! The finisher's steps that use the remote: the push and the pull request.

use stowbox_git::{Delivery, Rescue, RunRepo};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::notes::Notes;
use stowbox_model::record::Record;

use super::{description, pull_request};
use crate::run::handle::Run;
use crate::run::origin::Origin;

/// `incomplete_reason` says why the work may be incomplete, and makes the pull request a draft.
pub(super) fn deliver(
    run: &Run,
    open_repo: Option<&RunRepo>,
    incomplete_reason: Option<String>,
    notes: Notes,
) -> Result<()> {
    let progress = run.read(|entry| entry.progress.clone());
    let rescue = progress.rescue.filter(|_| !run.request.git.no_push);
    let Some((rescue, origin)) = rescue.zip(run.origin()?) else { return Ok(()) };
    match progress.is_chosen {
        Some(false) => return Ok(()),
        None if run.request.internal.lineage.is_attempt && !rescue.has_commits() => return Ok(()),
        None if run.request.internal.lineage.is_attempt => {
            let message = "this is one of several attempts, and has not been chosen";
            return Err(Error::new(ErrorKind::Conflict, message)
                .with_hint(format_args!("Choose it with `stowbox deliver {}`.", run.id)));
        }
        _ => {}
    }
    if progress.delivery.is_none() && rescue.has_commits() {
        notes("Pushing");
        push(run, open_repo, &origin, &rescue)?;
    }
    if !progress.is_proposed && !run.request.git.no_pr {
        let reason = incomplete_reason.or_else(|| rescue.unfinished.map(|it| it.to_string()));
        let reason = reason.or(description::unchecked_reason(run)?);
        pull_request::open_or_update(run, &origin, reason, notes)?;
    }
    Ok(())
}

fn push(run: &Run, open_repo: Option<&RunRepo>, origin: &Origin, rescue: &Rescue) -> Result<()> {
    let repo = run.repo(open_repo)?.ok_or_else(|| {
        Error::new(ErrorKind::Failed, "the run's own repository has been deleted")
            .with_hint(format_args!("The work is in the workspace {}.", run.workspace.name))
    })?;
    let delivery = run.effect("push", || repo.push(rescue)).map_err(|error| match error {
        // A folder that was there at the start is most likely on a disk that is not mounted now.
        stowbox_git::Error::NoRepository { .. } if origin.remote.is_local() => {
            Error::from(error).into_temporary()
        }
        other => other.into(),
    })?;
    run.update(|entry| {
        note_delivery(&mut entry.record, &delivery);
        entry.record.pushed = delivery.head.is_some();
        entry.progress.delivery = Some(delivery);
    })
}

pub(super) fn note_delivery(record: &mut Record, delivery: &Delivery) {
    record.branch = delivery.head.as_ref().map(|head| head.name.clone());
    record.commit = delivery.head.as_ref().map(|head| head.commit.clone());
    record.side_branches.clone_from(&delivery.side_branches);
    if let Some((reason, head)) = delivery.diverted.zip(delivery.head.as_ref()) {
        record.warn(format_args!("the work is on {}, because {reason}", head.name));
    }
}
