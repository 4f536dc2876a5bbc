//! Sandboxes as E2B's clients know them: with one id for life, through any number of pauses.
//!
//! A lease is a workspace, whose name is its id, and the runs that follow one another on it. A pause
//! freezes the processes, and after a while ends the run. Whether a lease runs, is paused or is over
//! is never stored: it is read from its latest run's record, so no crash can set the two at odds.

mod lifecycle;
mod listing;
mod network;
mod snapshots;
mod start;
mod terms;
mod volumes;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use lifecycle::Resumption;
pub use listing::LeaseFilter;
pub use network::{Egress, HostHeaders};
pub use snapshots::Snapshot;
pub use start::LeaseRequest;
pub use terms::{AtDeadline, Duties, Ingress, Terms, VolumeMount};
pub use volumes::{Volume, VolumeFiles};

use crate::Engine;
use crate::duration::{after, until};
use crate::error::{Error, ErrorKind, Result};
use crate::living::Living;
use crate::names::{RunId, WorkspaceName};
use crate::record::{Ending, Record};
use crate::seal::Seal;
use crate::serving::Token;
use crate::state::{Database, Role};

/// A sandbox that runs or is paused.
#[derive(Clone)]
pub struct Lease {
    pub(crate) stored: Stored,
    /// Its latest run. Its labels are the caller's metadata.
    pub record: Record,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    id: WorkspaceName,
    run: RunId,
    /// The token that made it, within whose bounds it is woken for a stranger.
    owner: Option<Token>,
    terms: Terms,
    env: SealedEnv,
    headers: Sealed<HostHeaders>,
    started_at: Timestamp,
    /// When the retention was last set, which starts its clock again.
    retained_at: Timestamp,
}

impl Role for Stored {
    const NAME: &str = "lease";

    fn workspace(&self) -> &WorkspaceName {
        &self.id
    }

    fn run(&self) -> Option<&RunId> {
        Some(&self.run)
    }
}

impl Lease {
    /// Returns its id, which is also its workspace's name. It cannot be guessed.
    pub fn id(&self) -> &WorkspaceName {
        &self.stored.id
    }

    /// Returns what was agreed for it.
    pub fn terms(&self) -> &Terms {
        &self.stored.terms
    }

    /// Returns when its first run began.
    pub fn started_at(&self) -> Timestamp {
        self.stored.started_at
    }

    /// Says whether its processes run.
    pub fn is_running(&self) -> bool {
        let is_up = self.terms().at_deadline == AtDeadline::End && self.is_overdue();
        self.has_processes() && self.record.paused_at.is_none() && !is_up
    }

    /// Says whether it has processes, running or frozen.
    pub fn has_processes(&self) -> bool {
        self.record.ending.is_none() && self.record.keeper_pid.is_some()
    }

    /// Returns since when it is paused. One that is to pause at its deadline also does so when it
    /// loses its processes in any other way, as at a reboot, unless it was stopped.
    pub fn paused_at(&self) -> Option<Timestamp> {
        let Record { paused_at, ending, ended_at, .. } = self.record;
        let is_cut_off = self.terms().at_deadline != AtDeadline::End
            && !self.has_processes()
            && ending != Some(Ending::Stopped);
        paused_at.or_else(|| is_cut_off.then(|| ended_at.unwrap_or_else(Timestamp::now)))
    }

    /// Returns when it is deleted, if it is paused and stays so.
    pub fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.paused_at()?.max(self.stored.retained_at), self.terms().retention?))
    }

    fn is_overdue(&self) -> bool {
        until(self.record.deadline).is_zero()
    }

    fn is_over(&self) -> bool {
        match self.paused_at() {
            Some(_) => self.expires_at().is_some_and(|time| until(time).is_zero()),
            None => !self.is_running(),
        }
    }
}

/// The operations on the leases, snapshots and volumes that an engine's caller may see.
pub struct Leases<'a> {
    engine: &'a Engine,
    database: Database,
}

impl Engine {
    /// Returns the operations on leases.
    pub fn leases(&self) -> Result<Leases<'_>> {
        Ok(Leases { engine: self, database: self.database()? })
    }
}

impl Leases<'_> {
    /// Returns a lease that runs or is paused.
    pub fn get(&self, id: &str) -> Result<Lease> {
        let seen = self.database.lease(id)?.map(|lease| self.as_seen(lease)).transpose()?;
        seen.flatten().ok_or_else(|| not_found("sandbox", id))
    }

    /// Returns the way into a lease's latest sandbox.
    pub fn living(&self, lease: &Lease) -> Living {
        Living::new(self.engine, &lease.record.id)
    }

    fn as_seen(&self, lease: Lease) -> Result<Option<Lease>> {
        let lease = Lease { record: self.engine.with_living_keeper(lease.record)?, ..lease };
        let is_seen = self.engine.sees(lease.record.project.as_deref()) && !lease.is_over();
        Ok(is_seen.then_some(lease))
    }

    /// Returns the project in which the caller's names of snapshots and volumes are looked up.
    fn own_project(&self) -> Result<Option<String>> {
        match self.engine.project_scope() {
            Some(project) => Ok(Some(project.to_owned())),
            None => Ok(self.engine.defaults()?.project),
        }
    }

    fn workspaces(&self) -> crate::workspaces::Workspaces<'_> {
        self.engine.workspaces(&|_| {}, &|_| {}).with_random_names()
    }
}

impl Engine {
    /// Forgets the leases that have met their deadline or outlived their retention.
    pub(crate) fn forget_ended_leases(&self, database: &Database) -> Result<()> {
        let has_ended = |lease: &Lease| lease.record.state.is_over() && lease.is_over();
        for lease in database.leases()?.into_iter().filter(has_ended) {
            database.atomically(|database| match database.lease(lease.id().as_str())? {
                Some(lease) if has_ended(&lease) => database.delete_role(lease.id()),
                _ => Ok(()),
            })?;
        }
        Ok(())
    }
}

/// Puts off the expiry of a workspace whose lease is paused, and says whether it did.
pub(crate) fn reprieve(database: &Database, workspace: &WorkspaceName) -> Result<bool> {
    const REPRIEVE: Duration = Duration::from_secs(24 * 3600);
    let is_paused = database.lease(workspace.as_str())?.is_some_and(|lease| !lease.is_over());
    if is_paused {
        put_off_expiry(database, workspace, REPRIEVE)?;
    }
    Ok(is_paused)
}

/// Lets a workspace that is to expire do so `time` from now.
fn put_off_expiry(database: &Database, workspace: &WorkspaceName, time: Duration) -> Result<()> {
    database.atomically(|database| match database.workspace(workspace)? {
        Some(mut row) if row.expires_at.is_some() => {
            row.expires_at = Some(after(Timestamp::now(), time));
            database.save_workspace(&row)
        }
        _ => Ok(()),
    })
}

/// What may hold its owner's keys: a sandbox's variables, or the headers that its requests get.
#[derive(Clone, Serialize, Deserialize)]
struct Sealed<T>(Option<Vec<u8>>, #[serde(skip)] PhantomData<T>);

impl<T: Serialize + DeserializeOwned + Default + PartialEq> Sealed<T> {
    const LABEL: &str = "a sandbox's variables and headers";
    const EMPTY: Self = Self(None, PhantomData);

    fn new(engine: &Engine, value: &T) -> Result<Self> {
        if *value == T::default() {
            return Ok(Self::EMPTY);
        }
        Ok(Self(Some(Seal::open(&engine.home)?.close_json(Self::LABEL, value)?), PhantomData))
    }

    fn open(&self, engine: &Engine) -> Result<T> {
        let Some(sealed) = &self.0 else { return Ok(T::default()) };
        Seal::open(&engine.home)?.reveal_json(Self::LABEL, sealed)
    }
}

type SealedEnv = Sealed<BTreeMap<String, String>>;

/// Returns `prefix` and 96 random bits, which fit a label of a host name.
fn random_name(prefix: &str) -> Result<WorkspaceName> {
    format!("{prefix}{}{}", RunId::random()?, RunId::random()?).parse()
}

fn not_found(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("the {what} {name:?} was not found"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::RunRequest;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn retention_counts_from_the_pause_or_from_when_it_was_last_set() {
        let ago = |hours: u32| Timestamp::now() - hours * HOUR;
        for (retention, paused, set, is_over) in [
            (None, 9, 9, false),
            (Some(2 * HOUR), 3, 9, true),
            (Some(2 * HOUR), 1, 9, false),
            (Some(2 * HOUR), 3, 1, false),
        ] {
            let (id, run) = (random_name("").unwrap(), RunId::random().unwrap());
            let mut record = Record::new(run.clone(), id.clone(), &RunRequest::default());
            record.paused_at = Some(ago(paused));
            let (terms, env) = (Terms { retention, ..Terms::default() }, Sealed::EMPTY);
            let (started_at, retained_at) = (ago(9), ago(set));
            let stored = Stored {
                id,
                run,
                owner: None,
                terms,
                env,
                headers: Sealed::EMPTY,
                started_at,
                retained_at,
            };
            assert_eq!(Lease { stored, record }.is_over(), is_over, "{retention:?} {paused} {set}");
        }
    }
}
