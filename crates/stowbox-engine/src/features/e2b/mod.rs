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
mod volumes;

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::model::e2b::config::{AtDeadline, Ingress, Terms, VolumeMount};
pub use crate::model::e2b::egress::{Egress, HostHeaders};
pub use crate::model::e2b::sandbox::Lease;
pub use crate::model::request::E2bSettings;
pub use lifecycle::Resumption;
pub use listing::LeaseFilter;
pub use snapshots::Snapshot;
pub use start::LeaseRequest;
pub use volumes::{Volume, VolumeFiles};

use crate::model::e2b::sandbox::Sealed;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::{RunId, WorkspaceName};
use crate::service::engine::Engine;
use crate::service::sandbox::Living;
use crate::state::database::Database;
use crate::state::seal::Seal;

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
        let lease = Lease { record: self.engine.runs().with_keeper_status(lease.record)?, ..lease };
        let is_seen =
            self.engine.principal.sees(lease.record.project.as_deref()) && !lease.is_over();
        Ok(is_seen.then_some(lease))
    }

    /// Returns the project in which the caller's names of snapshots and volumes are looked up.
    fn own_project(&self) -> Result<Option<String>> {
        match self.engine.principal.project() {
            Some(project) => Ok(Some(project.to_owned())),
            None => Ok(self.engine.defaults()?.sandbox.project),
        }
    }

    fn workspaces(&self) -> crate::service::workspaces::Workspaces<'_> {
        self.engine.workspaces(&|_| {}, &|_| {}).with_random_names()
    }
}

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

/// Returns `prefix` and 96 random bits, which fit a label of a host name.
fn random_name(prefix: &str) -> Result<WorkspaceName> {
    format!("{prefix}{}{}", RunId::random()?, RunId::random()?).parse()
}

fn not_found(what: &str, name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format_args!("the {what} {name:?} was not found"))
}
