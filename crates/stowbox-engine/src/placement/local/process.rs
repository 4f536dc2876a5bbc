//! The start of a keeper's process, which admits its run itself.

use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_model::protocol::{Attachment, Reply, Start};
use stowbox_model::record::State;
use stowbox_sandbox::{Channel, Launcher};

use super::Local;
use super::sweep::start_if_needed;
use crate::keeper::{Client, SandboxKind, keep};
use crate::placement::Placement;
use crate::run::handle::Run;
use crate::state::home::{Capabilities, Home};
use crate::state::trace;

pub(crate) fn keeper_main() -> Result<()> {
    // It loads while the record is written.
    let launcher = Launcher::spawn(GUEST_ARGUMENT);
    let channel = Channel::from_stdin().cannot("reach the client")?;
    let start: Start = channel.receive().cannot("read the request")?;
    let client = Client::new(channel);
    let (attachment, outlives_client) = (start.attachment.clone(), start.outlives_client);
    let admitted =
        launcher.map_err(Error::from).and_then(|launcher| Ok((launcher, admit(start, &client)?)));
    let (launcher, run) =
        admitted.inspect_err(|error| client.send(&Reply::Failed(error.clone())))?;
    client.send(&Reply::Admitted(run.id.clone()));
    if run.record().state == State::Queued {
        tracing::info!("the run is queued");
        let flushed = run.with_database(|database| database.flush());
        run.release();
        client.send(&Reply::Record(run.record().into()));
        return flushed;
    }
    // A clone or an install may take minutes, for which no HTTP request should be held.
    if outlives_client && run.request.has_job() && matches!(attachment, Attachment::Detached) {
        client.send_last(&Reply::Record(run.record().into()));
    }
    keep(
        run,
        launcher,
        SandboxKind::Namespaces,
        (client, attachment, outlives_client),
        start_if_needed,
    )
}

fn admit(start: Start, client: &Client) -> Result<Run> {
    let home = Home::open(&start.variables, Capabilities::MACHINE)?;
    trace::init_detached("keeper", &home, &start.variables)?;
    let request_id = start.submission.as_ref().and_then(|it| it.request_id.clone());
    let _span = tracing::error_span!("request", request_id).entered();
    trace::first_step("admit", || {
        let local = Local::new(home, start.variables.clone());
        let admission = local.begin_admission(start, &|note| client.note(note))?;
        admission.commit(|_, _, _, _| Ok(())).inspect(|run| trace::set_run(&run.trace))
    })
}
