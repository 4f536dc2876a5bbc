//! Starting, stopping and delivering runs whose keepers are in pods.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use stowbox_sandbox::Channel;

use super::api::Api;
use super::orders::{self, Loss};
use super::tunnel::{self, Knock};
use super::{Cluster, sweep};
use crate::error::{Attempt, Result};
use crate::home::Home;
use crate::names::RunId;
use crate::protocol::{Attachment, Reply, Start};
use crate::record::{Record, State};
use crate::session::Session;
use crate::state::{Database, Duty, PodRow, Stage};
use crate::{Engine, keeper};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Says whether a pod is at work on a run.
pub(crate) fn has_pod(home: &Home, id: &RunId) -> Result<bool> {
    Ok(Database::open(home)?.pod_of(id)?.is_some_and(|pod| pod.stage != Stage::Over))
}

/// Admits a run and has a pod made for it. The session is like one with a keeper on this machine.
pub(crate) fn start(engine: &Engine, cluster: &Cluster, start: Start) -> Result<Session<Record>> {
    let (ours, theirs) = Channel::pair().cannot("make a socket")?;
    let (starter, cluster) = (engine.clone(), cluster.clone());
    let work = move || {
        if let Some(last) = admit_and_follow(&starter, &cluster, start, &theirs).transpose() {
            let _ = theirs
                .send(&last.map_or_else(Reply::Failed, |record| Reply::Record(record.into())));
        }
    };
    thread::Builder::new().spawn(work).cannot("start a thread")?;
    Ok(Session::new(engine, ours, None))
}

/// Returns the record to answer with, unless the keeper has answered.
fn admit_and_follow(
    engine: &Engine,
    cluster: &Cluster,
    start: Start,
    client: &Channel,
) -> Result<Option<Record>> {
    let (is_detached, has_job) =
        (matches!(start.attachment, Attachment::Detached), start.request.has_job());
    let copy = client.as_fd().try_clone_to_owned().cannot("make a socket")?;
    let id = keeper::admit_for_pod(start, copy.into())?;
    let database = engine.database()?;
    if let Some(pod) = database.pod_of(&id)? {
        // If Kubernetes cannot be reached now, a sweep tries again.
        let _ = orders::create(&engine.home, cluster, &database, &pod);
    }
    if is_detached && has_job {
        return Ok(Some(database.entry(&id)?.record));
    }
    loop {
        let (record, pod) = look(engine, cluster, &id)?;
        let Some(pod) = pod.filter(|_| !(is_detached && record.state == State::Running)) else {
            return Ok(Some(record));
        };
        if !is_detached && let Ok(wire) = tunnel::knock(&engine.home, &pod, &Knock::Starter) {
            tunnel::relay(&engine.home, &pod, wire, client);
            return Ok(None);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Ends a sandbox, and returns when its finisher has.
pub(crate) fn stop(engine: &Engine, cluster: &Cluster, id: &RunId) -> Result<Record> {
    let mut is_told = false;
    loop {
        match look(engine, cluster, id)? {
            (record, Some(pod)) if record.state.is_live() => match (pod.duty, pod.stage) {
                (Duty::Keep, Stage::Enrolled(_)) => {
                    is_told = is_told || engine.request_stop(id).is_ok()
                }
                (Duty::Keep, _) => drop(orders::lose(&engine.database()?, &pod, Loss::Stopped)?),
                _ => {}
            },
            (record, _) => return Ok(record),
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Has a pod try again to deliver a run, and returns when it has.
pub(crate) fn deliver(
    engine: &Engine,
    cluster: &Cluster,
    id: &RunId,
    is_chosen: bool,
) -> Result<Record> {
    let database = engine.database()?;
    wait_for_end(engine, cluster, id)?;
    if let Some(pod) = orders::order_redelivery(&database, id, Some(is_chosen))? {
        orders::create(&engine.home, cluster, &database, &pod)?;
    }
    wait_for_end(engine, cluster, id)
}

/// Waits for a run that has ended to let go of its workspace.
pub(crate) fn wait_for_finisher(home: &Home, occupant: &Record) -> Result<()> {
    let database = Database::open(home)?;
    for _ in 0..600 {
        if !database.entry(&occupant.id)?.record.state.is_live() {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
    Err(occupant.occupies_workspace())
}

fn wait_for_end(engine: &Engine, cluster: &Cluster, id: &RunId) -> Result<Record> {
    loop {
        match look(engine, cluster, id)? {
            (record, None) => return Ok(record),
            (_, Some(_)) => thread::sleep(POLL_INTERVAL),
        }
    }
}

/// Returns a run with the pod that is at work on it, having done for it what a sweep would.
pub(crate) fn look(
    engine: &Engine,
    cluster: &Cluster,
    id: &RunId,
) -> Result<(Record, Option<PodRow>)> {
    let database = engine.database()?;
    if let Some((pod, heard_at)) = database.due_pod_of(id)? {
        // A sweep reports what fails.
        let _ = sweep::tend(engine, cluster, &pod, heard_at);
    }
    let mut pod = database.pod_of(id)?;
    if let Some(over) = pod.take_if(|pod| pod.stage == Stage::Over) {
        let _ = Api::new(cluster).and_then(|api| sweep::remove(&api, &database, &over));
    }
    Ok((database.entry(id)?.record, pod))
}
