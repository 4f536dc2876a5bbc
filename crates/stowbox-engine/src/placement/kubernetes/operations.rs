//! Starting, stopping and delivering runs whose keepers are in pods.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::protocol::{Attachment, Reply, Start};
use stowbox_model::record::{Record, State};
use stowbox_sandbox::Channel;

use super::api::Api;
use super::assignment::{self, PodLoss};
use super::tunnel::{self, PodRequest};
use super::{Kubernetes, sweep};
use crate::keeper::Client;
use crate::placement::Placement;
use crate::state::database::{Database, PodPurpose, PodRow, PodStage};
use crate::state::home::Home;
use crate::state::trace::OrWarn;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Admits a run and has a pod made for it. The channel is like one to a keeper on this machine.
pub(crate) fn start(cluster: &Kubernetes, start: Start) -> Result<Channel> {
    let (ours, theirs) = Channel::pair().cannot("make a socket")?;
    let cluster = cluster.clone();
    let work = move || {
        if let Some(last) = admit_and_follow(&cluster, start, &theirs).transpose() {
            let _ = theirs
                .send(&last.map_or_else(Reply::Failed, |record| Reply::Record(record.into())));
        }
    };
    thread::Builder::new().spawn(work).cannot("start a thread")?;
    Ok(ours)
}

/// Returns the record to answer with, unless the keeper has answered.
fn admit_and_follow(
    cluster: &Kubernetes,
    start: Start,
    client: &Channel,
) -> Result<Option<Record>> {
    let is_detached = matches!(start.attachment, Attachment::Detached);
    let has_job = start.request.has_job();
    let copy = client.as_fd().try_clone_to_owned().cannot("make a socket")?;
    let id = admit(cluster, start, &Client::new(copy.into()))?;
    let database = cluster.database()?;
    if let Some(pod) = database.pod_of(&id)? {
        // If Kubernetes cannot be reached now, a sweep tries again.
        assignment::create(cluster, &database, &pod).or_warn("create a pod");
    }
    if is_detached && has_job {
        return Ok(Some(database.entry(&id)?.record));
    }
    loop {
        let (record, pod) = refresh(cluster, &id)?;
        let Some(pod) = pod.filter(|_| !(is_detached && record.state == State::Running)) else {
            return Ok(Some(record));
        };
        if !is_detached
            && let Ok(wire) = tunnel::send_request(&cluster.home, &pod, &PodRequest::Starter)
        {
            tunnel::relay(&cluster.home, &pod, wire, client);
            return Ok(None);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Puts a run on record, and assigns it a pod unless it is queued.
fn admit(cluster: &Kubernetes, start: Start, client: &Client) -> Result<RunId> {
    assignment::check(&start.request)?;
    let attachment = start.attachment.clone();
    let request_id = start.submission.as_ref().and_then(|it| it.request_id.clone());
    let admission = cluster.begin_admission(start, &|note| client.note(note))?;
    let run = admission.commit(|database, entry, request, credentials| {
        assignment::assign_first_pod(cluster, database, entry, (request, credentials, &attachment))
    })?;
    tracing::info!(run = %run.id, request_id, "admitted");
    client.send(&Reply::Admitted(run.id.clone()));
    Ok(run.id)
}

/// Ends a sandbox, and returns when its finisher has.
pub(crate) fn stop(cluster: &Kubernetes, id: &RunId) -> Result<Record> {
    let mut is_sent = false;
    loop {
        match refresh(cluster, id)? {
            (record, Some(pod)) if record.state.is_live() => match (pod.purpose, pod.stage) {
                (PodPurpose::Keep, PodStage::Enrolled(_)) => {
                    is_sent = is_sent || cluster.request_stop(id).is_ok()
                }
                (PodPurpose::Keep, _) => {
                    drop(assignment::record_loss(&cluster.database()?, &pod, PodLoss::Stopped)?)
                }
                _ => {}
            },
            (record, _) => return Ok(record),
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Has a pod try again to deliver a run, and returns when it has.
pub(crate) fn deliver(cluster: &Kubernetes, id: &RunId, is_chosen: bool) -> Result<Record> {
    let database = cluster.database()?;
    wait_for_end(cluster, id)?;
    if let Some(pod) = assignment::assign_redelivery(&database, id, Some(is_chosen))? {
        assignment::create(cluster, &database, &pod)?;
    }
    wait_for_end(cluster, id)
}

/// Waits for a run that has ended to release its workspace.
pub(crate) fn wait_for_finisher(home: &Home, run: &Record) -> Result<()> {
    let database = Database::open(home)?;
    for _ in 0..600 {
        if !database.entry(&run.id)?.record.state.is_live() {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
    Err(run.workspace_in_use_error())
}

fn wait_for_end(cluster: &Kubernetes, id: &RunId) -> Result<Record> {
    loop {
        match refresh(cluster, id)? {
            (record, None) => return Ok(record),
            (_, Some(_)) => thread::sleep(POLL_INTERVAL),
        }
    }
}

/// Returns a run with its active pod, after checking that pod as a sweep would.
pub(crate) fn refresh(cluster: &Kubernetes, id: &RunId) -> Result<(Record, Option<PodRow>)> {
    let database = cluster.database()?;
    if let Some((pod, last_seen)) = database.due_pod_of(id)? {
        // A sweep reports what fails.
        sweep::check_pod(cluster, &pod, last_seen).or_warn("check on a pod");
    }
    let mut pod = database.pod_of(id)?;
    if let Some(over) = pod.take_if(|pod| pod.stage == PodStage::Over) {
        Api::new(cluster)
            .and_then(|api| sweep::remove(&api, &database, &over))
            .or_warn("remove a pod");
    }
    Ok((database.entry(id)?.record, pod))
}
