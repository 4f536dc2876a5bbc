//! The keeper's main thread, which waits for the first cause to end the run, and then ends it.
//!
//! The job thread starts the sandbox and runs the job, and each client has a thread of its own. So
//! a slow clone, a stalled client or a stuck job can never delay a deadline.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use stowbox_model::duration::until;
use stowbox_model::error::Result;
use stowbox_model::protocol::{Attachment, Reply};
use stowbox_model::record::{EXIT_TIMED_OUT, Ending};
use stowbox_model::request::setup::Setup;
use stowbox_sandbox::Launcher;

use super::client::Client;
use super::control::listener;
use super::event::KeeperEvent;
use super::job::inbox::fill_inbox;
use super::job::run::run_job;
use super::job::runner::JobRunner;
use super::job_state::JobEnd;
use super::sandbox::RunningSandbox;
use super::sandbox_api::calls::SandboxApi;
use super::sandbox_kind::SandboxKind;
use super::setup::run::run_setup;
use super::shared::Keeper;
use super::start;
use crate::run::handle::Run;
use crate::state::trace::OrWarn;

/// A run that is over sooner than this need not pay for a sync of its first record.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
/// The wall clock can jump, as after a suspend, so the deadline is checked this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// Takes an admitted run to its end. `start_sweeper` is called while the sandbox starts.
pub(crate) fn keep(
    run: Run,
    launcher: Launcher,
    guest: SandboxKind,
    starter: (Client, Attachment, bool),
    start_sweeper: fn(&Run) -> Result<()>,
) -> Result<()> {
    let (keeper, events) = Keeper::new(run, guest, starter);
    let api = Arc::new(SandboxApi::default());
    let job_api = Arc::clone(&api);
    let job_thread = keeper.spawn(move |keeper| {
        let end = listener::listen(&keeper, &job_api)
            .and_then(|()| start::start(&keeper, &job_api, launcher))
            .and_then(|running| set_up_and_run(&keeper, &running));
        keeper.notify(KeeperEvent::JobThreadEnded(end));
    });
    // Without a sweeper now, the next run starts one.
    start_sweeper(&keeper.run).or_warn("start a sweeper");

    let cause = wait_for_cause(&keeper, &api, &events);
    let finished = keeper.end(cause, &events);
    keeper.run.release();
    if keeper.client.is_attached() {
        // It may still be passing the job's last output to a slow client.
        let _ = job_thread.join();
    }
    keeper.client.send(&finished.map_or_else(Reply::Failed, |record| Reply::Record(record.into())));
    Ok(())
}

/// Sets the project up, and then runs the sandbox's own job or waits for its end.
fn set_up_and_run(keeper: &Arc<Keeper>, running: &RunningSandbox) -> Result<JobEnd> {
    let Keeper { run, client, attachment, .. } = &**keeper;
    let (request, variables) = (&run.request, &run.credentials.variables);
    let job = JobRunner { keeper, running, request, variables, client, attachment };
    let active = running.monitor.mark_active();
    // Install scripts must not see the attachments, unless the user's command names them.
    let is_inbox_for_setup = matches!(&request.sandbox.setup, Setup::Commands(commands)
        if commands.iter().any(|command| command.contains("/inbox")));
    if is_inbox_for_setup {
        fill_inbox(&job)?;
    }
    run_setup(keeper, running)?;
    if !is_inbox_for_setup {
        fill_inbox(&job)?;
    }
    keeper.end_setup();
    if request.has_job() {
        return run_job(&job);
    }
    drop(active);
    job.release_detached_client();
    if matches!(attachment, Attachment::Tethered) {
        client.send(&Reply::Record(run.record().into()));
    }
    stowbox_sandbox::release_free_memory();
    running.sandbox.wait(None);
    Ok(JobEnd::without_process(Ending::SandboxDied, None))
}

fn wait_for_cause(
    keeper: &Keeper,
    api: &SandboxApi,
    events: &Receiver<KeeperEvent>,
) -> KeeperEvent {
    let mut sleep = FLUSH_DELAY;
    loop {
        let left = until(keeper.run.read(|entry| entry.record.deadline));
        match events.recv_timeout(left.min(sleep)) {
            Ok(KeeperEvent::SkipGrace | KeeperEvent::DeadlineChanged) => {}
            Ok(cause) => return cause,
            Err(_) if left.is_zero() && api.freeze_at_deadline(keeper) => {}
            Err(_) if left.is_zero() => {
                return KeeperEvent::End(Ending::Deadline, Some(EXIT_TIMED_OUT));
            }
            Err(_) if sleep == FLUSH_DELAY => {
                // The finisher syncs again, and reports a disk that fails.
                keeper.run.with_database(|database| database.flush()).or_warn("sync the database");
                sleep = LONGEST_SLEEP;
            }
            Err(_) => {}
        }
    }
}
