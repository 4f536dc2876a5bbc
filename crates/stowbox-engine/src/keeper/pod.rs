//! A keeper's start in a cluster, where a server admits the run and a pod keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowbox_sandbox::{Channel, Container, Launcher, ProcessId};

use super::client::Client;
use super::{admit, die_on_panic, keep, project};
use crate::GUEST_ARGUMENT;
use crate::cluster::Errand;
use crate::cluster::pod::lodging;
use crate::error::{Attempt, Result};
use crate::home::{Home, Lock};
use crate::names::RunId;
use crate::protocol::{Reply, Start};
use crate::run::Run;
use crate::state::Database;

/// A run that is on record in this pod already. It comes with the descriptors of a [`Container`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Adoption {
    pub(crate) id: RunId,
    pub(crate) errand: Errand,
    pub(crate) guest: PodGuest,
}

/// What a keeper knows of the guest in its pod.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PodGuest {
    /// Those of its image.
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) has_namespaces: bool,
}

/// Puts a run on record, with an order for its pod unless it is queued.
pub(crate) fn admit_for_pod(start: Start, channel: Channel) -> Result<RunId> {
    let client = Client::new(channel);
    let id = admit::admit(start, &client)?.id;
    client.send(&Reply::Admitted(id.clone()));
    Ok(id)
}

pub(crate) fn adopter_main() -> Result<()> {
    let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
    let channel = Channel::from_stdin().cannot("reach the pod's first process")?;
    let frame = channel.receive_frame().cannot("read the request")?;
    let Adoption { id, errand, guest } = frame.message().cannot("read the request")?;
    let Errand { request, credentials, attachment } = errand;
    let container = Container::from_descriptors(frame.descriptors).cannot("reach the guest")?;

    let home = Home::open(&credentials.variables)?;
    die_on_panic(&home);
    let (database, lock) = (Database::open(&home)?, home.lock(Lock::Run(&id))?);
    let mut entry = database.entry(&id)?;
    entry.progress.keeper = Some(ProcessId::current().cannot("identify the keeper")?);
    database.update_run(&entry)?;
    let run = Run::new(&home, database, lock, entry, request, credentials);
    let starter = (Client::new(channel), attachment, true);
    let lodging = (!guest.has_namespaces).then(lodging);
    keep(run, launcher.into_container(container, lodging), starter, Some(guest))
}

/// Makes the project and the run's own repository as a start does, for a finisher that has neither.
pub(crate) fn prepare_project(run: &Run) -> Result<()> {
    project::prepare(run, &|_| {}).map(drop)
}
