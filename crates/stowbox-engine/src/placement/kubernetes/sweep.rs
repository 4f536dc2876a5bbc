//! A cluster's sweeper. It reads only what is due, so pods that report in time cost it nothing.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stowbox_model::duration::{after, until};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::{Record, State};
use stowbox_util::lock;

use super::api::Api;
use super::assignment::{self, FIRST_CHECK, PodLoss};
use super::pod_status::PodStatus;
use super::{Kubernetes, copies, tunnel};
use crate::config::settings::Settings;
use crate::placement::sweep::Sweep;
use crate::run::expiry::{self, delete_log, delete_old_keys};
use crate::run::history::{History, free_unneeded, open_store};
use crate::run::workspace::Workspace;
use crate::state::database::{Database, PodPurpose, PodRow, PodStage};
use crate::state::home::Lock;

/// A node takes many pods with it, and each is waited for.
const PODS_AT_ONCE: usize = 16;
/// A pod that Kubernetes thinks alive is given up after this many heartbeat timeouts.
const MAX_MISSED_TIMEOUTS: u32 = 4;
const TIME_TO_START: Duration = Duration::from_secs(15 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const PRUNE_INTERVAL: Duration = Duration::from_secs(6 * 3600);

static LAST_PRUNE: Mutex<Option<Instant>> = Mutex::new(None);

/// Does what is due, unless another server is sweeping. A thorough sweep waits for the lock, and also lists the pods.
pub(crate) fn sweep(cluster: &Kubernetes, settings: Settings, is_thorough: bool) -> Result<Sweep> {
    let (home, database, mut sweep) = (&cluster.home, cluster.database()?, Sweep::default());
    if is_thorough {
        sweep.note(copies::discard_idle(home));
    }
    let sweep_lock = match is_thorough {
        true => Some(home.lock(Lock::BackgroundSweep)?),
        false => home.try_lock(Lock::BackgroundSweep)?,
    };
    let Some(sweep_lock) = sweep_lock else { return Ok(sweep) };
    for pods in database.due_pods()?.chunks(PODS_AT_ONCE) {
        let outcomes: Vec<_> = thread::scope(|scope| {
            let started: Vec<_> = pods
                .iter()
                .map(|(pod, last_seen)| scope.spawn(|| check_pod(cluster, pod, *last_seen)))
                .collect();
            started.into_iter().flat_map(|thread| thread.join()).collect()
        });
        for outcome in outcomes {
            let changed = sweep.note(outcome).flatten();
            sweep.runs.extend(changed);
        }
    }
    for id in database.due_run_ids(State::Undelivered)? {
        if let Some(pod) = sweep.note(assignment::assign_redelivery(&database, &id, None)).flatten()
        {
            sweep.note(assignment::create(cluster, &database, &pod));
            sweep.runs.push(database.entry(&id)?.record);
        }
    }
    for name in database.expired_workspaces()? {
        if sweep.note(expire(cluster, &database, &name)) == Some(true) {
            sweep.expired_workspaces.push(name);
        }
    }
    for id in database.due_run_ids(State::Done)? {
        sweep.note(delete_log(home, &database, &id));
    }
    drop(sweep_lock);
    if is_thorough {
        sweep.note(delete_old_keys(&database));
        sweep.note(expiry::delete_ended_e2b_sandboxes(&database));
        sweep.note(remove_orphans(cluster, &database));
        prune_if_due(cluster, settings);
    }
    Ok(sweep)
}

/// Checks a pod whose heartbeat is overdue. Returns its run if that has changed.
pub(super) fn check_pod(
    cluster: &Kubernetes,
    pod: &PodRow,
    last_seen: Timestamp,
) -> Result<Option<Record>> {
    let (home, database) = (&cluster.home, cluster.database()?);
    let silence = Timestamp::now().duration_since(last_seen).unsigned_abs();
    // This is taken first, so that one failure is not met again in every round.
    let pause = (silence / 4).clamp(FIRST_CHECK, LONGEST_PAUSE);
    if !database.advance_pod(pod, pod.stage, after(Timestamp::now(), pause))? {
        return Ok(None);
    }
    let api = Api::new(cluster)?;
    let loss = match pod.stage {
        PodStage::Pending => return assignment::create(cluster, &database, pod).map(|()| None),
        PodStage::Over => return remove(&api, &database, pod).map(|()| None),
        PodStage::Created => check_start(&api, &database, pod, silence)?,
        // If every server was down, it has had nobody to report to.
        PodStage::Enrolled(_) if tunnel::is_reachable(home, pod) => {
            return database.record_heartbeat(&pod.name, cluster.next_check()).map(|_| None);
        }
        PodStage::Enrolled(_) => match PodStatus::of(api.pod(&pod.name)?.as_ref(), true) {
            PodStatus::Lost(why) => Some(why),
            PodStatus::Alive(_) => (silence > cluster.heartbeat_timeout() * MAX_MISSED_TIMEOUTS)
                .then(|| "it stopped answering".into()),
        }
        .map(|why| PodLoss::Vanished(format!("its pod vanished: {why}"), last_seen)),
    };
    let Some(loss) = loss else { return Ok(None) };
    if matches!(loss, PodLoss::Vanished(..)) {
        // Once its row names the replacement, nothing leads to its Secret.
        api.delete(&pod.name)?;
    }
    if let Some(replacement) = assignment::record_loss(&database, pod, loss)? {
        assignment::create(cluster, &database, &replacement)?;
    }
    Ok(Some(database.entry(&pod.run)?.record))
}

fn check_start(
    api: &Api,
    database: &Database,
    pod: &PodRow,
    waited: Duration,
) -> Result<Option<PodLoss>> {
    let failed = |why: &str| {
        let message = format!("its pod could not start: {why}");
        PodLoss::Failed(Error::new(ErrorKind::Failed, message))
    };
    let awaited = match PodStatus::of(api.pod(&pod.name)?.as_ref(), false) {
        PodStatus::Lost(why) => return Ok(Some(failed(&why))),
        PodStatus::Alive(awaited) => awaited,
    };
    let deadline = database.entry(&pod.run)?.record.deadline;
    if waited > TIME_TO_START || (pod.purpose == PodPurpose::Keep && until(deadline).is_zero()) {
        let unknown =
            format!("it took too long; `kubectl get events` may say why {} did", pod.name);
        return Ok(Some(failed(&awaited.unwrap_or(unknown))));
    }
    let Some(awaited) = awaited else { return Ok(None) };
    database.atomically(|database| {
        let mut entry = database.entry(&pod.run)?;
        let warnings = &mut entry.record.warnings;
        warnings.retain(|warning| !warning.starts_with("its pod had to wait"));
        warnings.push(format!("its pod had to wait: {awaited}"));
        database.update_run(&entry).map(|()| None)
    })
}

/// The row goes last, so a crash leaves nothing that is not on record.
pub(super) fn remove(api: &Api, database: &Database, pod: &PodRow) -> Result<()> {
    api.delete(&pod.name).and_then(|()| database.delete_pod(&pod.name))
}

/// A pod's row is committed before the pod is made, so one that is listed and then has no row is an orphan.
fn remove_orphans(cluster: &Kubernetes, database: &Database) -> Result<()> {
    let api = Api::new(cluster)?;
    let listed = api.names()?;
    let known: HashSet<String> = database.pod_names()?.into_iter().collect();
    listed.iter().filter(|name| !known.contains(*name)).try_for_each(|name| api.delete(name))
}

fn expire(cluster: &Kubernetes, database: &Database, name: &WorkspaceName) -> Result<bool> {
    let home = &cluster.home;
    let Some(lock) = home.try_lock(Lock::Workspace(name))? else { return Ok(false) };
    let Some(row) = database.workspace(name)? else { return Ok(false) };
    let is_due = row.expires_at.is_some_and(|time| until(time).is_zero());
    if !is_due || database.active_run(name)?.is_some() || expiry::extend_if_paused(database, name)?
    {
        return Ok(false);
    }
    // A cached copy that has diverged from the bucket would prevent the removal.
    copies::discard_copy(home, name)?;
    // A named one expires only if its first run never began, and the bucket may have had it before.
    if !row.is_named {
        let history = History::local(home, Workspace::new(home, name.clone()));
        let store = history.with_bucket(row.store.as_deref(), &cluster.variables)?.store;
        store.remove_from_bucket(name.as_str())?;
    }
    database.delete_workspace(name)?;
    drop(lock);
    Ok(true)
}

/// Frees the packs of expired workspaces. That reads every head in the bucket, so it is rare.
fn prune_if_due(cluster: &Kubernetes, settings: Settings) {
    let mut last = lock(&LAST_PRUNE);
    if last.get_or_insert_with(Instant::now).elapsed() < PRUNE_INTERVAL {
        return;
    }
    *last = Some(Instant::now());
    let (cluster, defaults) = (cluster.clone(), settings.defaults());
    // What fails is tried again next time, and `stowbox workspace prune` shows it.
    thread::spawn(move || prune(&cluster, defaults?.sandbox.store.as_deref()));
}

fn prune(Kubernetes { home, variables, .. }: &Kubernetes, store: Option<&str>) -> Result<()> {
    let Some(_lock) = home.try_lock(Lock::Named("prune"))? else { return Ok(()) };
    free_unneeded(&open_store(home, store, variables)?)
}
