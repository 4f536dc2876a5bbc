//! The commits by which a run gets a pod, and those by which it loses one.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_model::duration::after;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::protocol::Attachment;
use stowbox_model::record::{Ending, State};
use stowbox_model::request::RunRequest;

use super::Kubernetes;
use super::api::Api;
use super::calls::PodAssignment;
use crate::config::credentials::Credentials;
use crate::run::{finisher, thread};
use crate::state::database::{Database, Entry, PodPurpose, PodRow, PodStage, WorkspaceRow};
use crate::state::home::Home;
use crate::state::seal::Seal;

/// What a record gives as its keeper's id while it has a pod: that of the pod's first process.
pub(super) const KEEPER_PID: i32 = 1;
/// The server that assigns a pod creates it. If that server dies first, a sweep does after this long.
const TIME_TO_CREATE: Duration = Duration::from_secs(10);
pub(super) const FIRST_CHECK: Duration = Duration::from_secs(2);
const TIME_TO_FINISH: Duration = Duration::from_secs(3600);

/// Refuses what no pod could do.
pub(crate) fn check(request: &RunRequest) -> Result<()> {
    let sandbox = &request.sandbox;
    let paths = [
        ("dir", sandbox.dir.is_some()),
        ("home", sandbox.home.is_some()),
        ("mount", !sandbox.mounts.is_empty()),
        ("attach", !request.job.attach.is_empty()),
    ];
    if let Some((option, _)) = paths.iter().find(|(_, is_given)| *is_given) {
        return Err(Error::invalid(format_args!(
            "--{option} names a path on the server, which a pod cannot see"
        ))
        .with_hint("Put the files in a workspace with `stowbox files put`."));
    }
    if !sandbox.publish.is_empty() {
        return Err(Error::invalid("--publish would open a port inside the sandbox's pod")
            .with_hint("In a cluster, a preview reaches a sandbox's port."));
    }
    let is_bucket = |store: &str| store.contains("://") && !store.starts_with("file:");
    if !sandbox.store.as_deref().is_some_and(is_bucket) {
        let message = "in a cluster, workspaces are kept in a bucket, and none is set";
        return Err(Error::invalid(message)
            .with_hint("Set `store` to s3://BUCKET/PREFIX or gs://BUCKET/PREFIX."));
    }
    Ok(())
}

/// Assigns the pod of a run that is being admitted, within that commit.
pub(crate) fn assign_first_pod(
    cluster: &Kubernetes,
    database: &Database,
    entry: &mut Entry,
    (request, credentials, attachment): (&RunRequest, &Credentials, &Attachment),
) -> Result<()> {
    let record = &mut entry.record;
    let assignment = PodAssignment {
        request: request.clone(),
        credentials: credentials.clone(),
        attachment: attachment.clone(),
    };
    let sealed = Seal::open(&cluster.home)?.close_json(&label(&record.id), &assignment)?;
    let ends_at = after(record.deadline, cluster.read_template()?.room_to_extend());
    (record.keeper_pid, entry.progress.keeper) = (Some(KEEPER_PID), None);
    assign(database, &record.id, PodPurpose::Keep, ends_at, Some(&sealed)).map(drop)
}

pub(super) fn unseal(home: &Home, id: &RunId, sealed: &[u8]) -> Result<PodAssignment> {
    Seal::open(home)?.reveal_json(&label(id), sealed)
}

fn label(id: &RunId) -> String {
    format!("the request for the pod of run {id}")
}

fn assign(
    database: &Database,
    run: &RunId,
    purpose: PodPurpose,
    ends_at: Timestamp,
    sealed: Option<&[u8]>,
) -> Result<PodRow> {
    // No name is used twice, so no pod can pass for its replacement.
    let name = format!("stowbox-{run}-{}", &RunId::random()?.as_str()[..6]);
    let pod = PodRow { run: run.clone(), name, purpose, stage: PodStage::Pending, ends_at };
    database.insert_pod(&pod, after(Timestamp::now(), TIME_TO_CREATE), sealed)?;
    Ok(pod)
}

/// Assigns a pod to retry delivery, unless the run needs none or has a pod.
pub(super) fn assign_redelivery(
    database: &Database,
    id: &RunId,
    is_chosen: Option<bool>,
) -> Result<Option<PodRow>> {
    database.atomically(|database| {
        let mut entry = database.entry(id)?;
        if entry.record.state != State::Undelivered || database.pod_of(id)?.is_some() {
            return Ok(None);
        }
        entry.progress.is_chosen = is_chosen.or(entry.progress.is_chosen);
        entry.progress.due_at = None;
        // A pod does not see the other runs.
        thread::note_successor(database, &mut entry)?;
        database.update_run(&entry)?;
        assign(database, id, PodPurpose::Redeliver, after(Timestamp::now(), TIME_TO_FINISH), None)
            .map(Some)
    })
}

/// Has Kubernetes make a pod that is pending. If it refuses, the run says why.
pub(super) fn create(cluster: &Kubernetes, database: &Database, pod: &PodRow) -> Result<()> {
    match Api::new(cluster)?.create(pod, &database.request(&pod.run)?.0) {
        Ok(()) => database
            .advance_pod(pod, PodStage::Created, after(Timestamp::now(), FIRST_CHECK))
            .map(drop),
        Err(error) if error.kind == ErrorKind::Temporary => Err(error),
        Err(refusal) => record_loss(database, pod, PodLoss::Failed(refusal)).map(drop),
    }
}

/// Why a pod does no more for its run.
pub(super) enum PodLoss {
    /// It was asked to stop before it had begun.
    Stopped,
    /// It could not begin.
    Failed(Error),
    /// It had begun, and last reported at this time.
    Vanished(String, Timestamp),
}

/// Records a loss, unless the pod has come further meanwhile. Returns its replacement, if it needs one.
pub(super) fn record_loss(
    database: &Database,
    pod: &PodRow,
    loss: PodLoss,
) -> Result<Option<PodRow>> {
    database.atomically(|database| {
        if !database.advance_pod(pod, PodStage::Over, Timestamp::now())? {
            return Ok(None);
        }
        let (mut entry, (request, _)) = (database.entry(&pod.run)?, database.request(&pod.run)?);
        let record = &mut entry.record;
        match (pod.purpose, loss) {
            _ if record.state == State::Done => return Ok(None),
            (PodPurpose::Keep, PodLoss::Vanished(why, last_seen)) => {
                let had_ended = record.ending.is_some();
                record.end(Ending::KeeperDied, request.has_job().then_some(137));
                record.ended_at = record.ended_at.filter(|_| had_ended).or(Some(last_seen));
                record.warn(why);
                database.update_run(&entry)?;
                let ends_at = after(Timestamp::now(), TIME_TO_FINISH);
                return assign(database, &pod.run, PodPurpose::Finish, ends_at, None).map(Some);
            }
            (PodPurpose::Keep, PodLoss::Failed(error)) => {
                record.end(Ending::StartFailed, Some(error.kind.start_failure_code()));
                record.error = Some(error);
            }
            (_, PodLoss::Stopped) => record.end(Ending::Stopped, request.has_job().then_some(143)),
            (_, PodLoss::Failed(error)) => {
                return postpone(database, entry, error.into_temporary()).map(|()| None);
            }
            (_, PodLoss::Vanished(why, _)) => {
                return postpone(database, entry, Error::new(ErrorKind::Temporary, why))
                    .map(|()| None);
            }
        }
        entry.record.branch = None;
        thread::withdraw_unstarted_task(&mut entry);
        finisher::note_done(database, &request, &mut entry)?;
        database.update_run(&entry).map(|()| None)
    })
}

/// Leaves a run whose finisher got nowhere `undelivered`, with its workspace kept.
pub(super) fn postpone(database: &Database, mut entry: Entry, error: Error) -> Result<()> {
    if let Some(row) =
        database.workspace(&entry.record.workspace)?.filter(|_| entry.record.repo.is_some())
    {
        database.save_workspace(&WorkspaceRow { has_unpushed_work: true, ..row })?;
    }
    finisher::note_undelivered(&mut entry, error);
    database.update_run(&entry)
}
