//! The start of a keeper's process in a pod. A server has admitted its run.

use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_sandbox::{Channel, Container, Launcher, ProcessId};

use super::volumes::shared_volume;
use crate::keeper::{Client, SandboxKind, keep};
use crate::placement::kubernetes::calls::{PodAssignment, ServerClient};
use crate::placement::local::sweep::start_if_needed;
use crate::run::handle::Run;
use crate::state::database::Database;
use crate::state::home::{Home, Lock};
use crate::state::trace::{self, Console};

/// A run that is on record in this pod already. It comes with the descriptors of a [`Container`].
#[derive(Serialize, Deserialize)]
pub(super) struct KeeperStart {
    pub(super) id: RunId,
    pub(super) assignment: PodAssignment,
    pub(super) guest: SandboxKind,
}

pub(crate) fn main(console: Console) -> Result<()> {
    let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
    let channel = Channel::from_stdin().cannot("reach the pod's first process")?;
    let frame = channel.receive_frame().cannot("read the request")?;
    let KeeperStart { id, assignment, guest } = frame.message().cannot("read the request")?;
    let PodAssignment { request, credentials, attachment } = assignment;
    let container = Container::from_descriptors(frame.descriptors).cannot("reach the guest")?;

    let capabilities = ServerClient::required(&credentials.variables)?.capabilities();
    let home = Home::open(&credentials.variables, capabilities)?;
    trace::init("keeper", &credentials.variables, Some(console))?;
    trace::abort_on_panic();
    let (database, lock) = (Database::open(&home)?, home.lock(Lock::Run(&id))?);
    let mut entry = database.entry(&id)?;
    entry.progress.keeper = Some(ProcessId::current().cannot("identify the keeper")?);
    database.update_run(&entry)?;
    let run = Run::new(&home, database, lock, entry, request, credentials);
    trace::set_run(&run.trace);
    let starter = (Client::new(channel), attachment, true);
    let volume = matches!(guest, SandboxKind::PlainContainer { .. }).then(shared_volume);
    keep(run, launcher.into_container(container, volume), guest, starter, start_if_needed)
}
