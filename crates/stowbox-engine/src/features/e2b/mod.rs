//! Sandboxes as E2B's clients know them: with one id for life, through any number of pauses.
//!
//! An E2B sandbox is a workspace, whose name is its id, and the runs that follow one another on it.
//! A pause freezes the processes, and after a while ends the run. Whether a sandbox runs, is paused
//! or is over is never stored: it is read from its latest run's record, so no crash can make the
//! two disagree.

mod lifecycle;
mod listing;
mod network;
mod roles;
mod snapshots;
mod start;
mod volumes;

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stowbox_model::e2b::sandbox::Sealed;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::{RunId, WorkspaceName};

pub use lifecycle::ResumeOptions;
pub use listing::E2bFilter;
pub use snapshots::E2bSnapshot;
pub use start::E2bRequest;
pub use stowbox_model::e2b::config::{AtDeadline, E2bConfig, Ingress, VolumeMount};
pub use stowbox_model::e2b::egress::{Egress, HostHeaders};
pub use stowbox_model::e2b::sandbox::E2bSandbox;
pub use stowbox_model::request::E2bSettings;
pub use volumes::{Volume, VolumeFiles};

use crate::service::engine::Engine;
use crate::service::sandbox::RunningSandbox;
use crate::state::database::Database;
use crate::state::seal::Seal;

/// The operations on the sandboxes, snapshots and volumes that an engine's caller may see.
pub struct E2b<'a> {
    engine: &'a Engine,
    database: Database,
}

impl Engine {
    /// Returns the operations on E2B sandboxes, snapshots and volumes.
    pub fn e2b(&self) -> Result<E2b<'_>> {
        Ok(E2b { engine: self, database: self.database()? })
    }
}

impl E2b<'_> {
    /// Returns a sandbox that runs or is paused.
    pub fn get(&self, id: &str) -> Result<E2bSandbox> {
        let seen =
            self.database.e2b_sandbox(id)?.map(|sandbox| self.if_visible(sandbox)).transpose()?;
        seen.flatten().ok_or_else(|| not_found("sandbox", id))
    }

    /// Opens the processes and files of a sandbox's latest run.
    pub fn open(&self, sandbox: &E2bSandbox) -> RunningSandbox {
        RunningSandbox::new(self.engine, &sandbox.record.id)
    }

    fn if_visible(&self, mut sandbox: E2bSandbox) -> Result<Option<E2bSandbox>> {
        sandbox.record = self.engine.runs().with_keeper_status(sandbox.record)?;
        let is_visible =
            self.engine.principal.sees(sandbox.record.project.as_deref()) && !sandbox.is_over();
        Ok(is_visible.then_some(sandbox))
    }

    /// Returns the project in which the caller's names of snapshots and volumes are looked up.
    fn own_project(&self) -> Result<Option<String>> {
        match self.engine.principal.project() {
            Some(project) => Ok(Some(project.to_owned())),
            None => Ok(self.engine.defaults()?.sandbox.project),
        }
    }

    fn workspaces(&self) -> crate::service::workspaces::Workspaces<'_> {
        self.engine.workspaces().with_random_names()
    }
}

const SEAL_LABEL: &str = "a sandbox's variables and headers";

fn seal<T: Serialize + Default + PartialEq>(engine: &Engine, value: &T) -> Result<Sealed<T>> {
    if *value == T::default() {
        return Ok(Sealed(None, PhantomData));
    }
    Ok(Sealed(Some(Seal::open(&engine.home)?.close_json(SEAL_LABEL, value)?), PhantomData))
}

fn unseal<T: DeserializeOwned + Default>(engine: &Engine, sealed: &Sealed<T>) -> Result<T> {
    let Some(bytes) = &sealed.0 else { return Ok(T::default()) };
    Seal::open(&engine.home)?.reveal_json(SEAL_LABEL, bytes)
}

/// Returns `prefix` and 96 random bits, which fit a label of a host name.
fn random_name(prefix: &str) -> Result<WorkspaceName> {
    format!("{prefix}{}{}", RunId::random()?, RunId::random()?).parse()
}

fn not_found(what: &str, name: &str) -> Error {
    Error::not_found(format_args!("the {what} {name:?} was not found"))
}
