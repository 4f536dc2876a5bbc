//! Runs a client's command in the living sandbox.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::Keeper;
use super::client::Client;
use crate::error::Result;
use crate::protocol::{Control, Reply};
use crate::record::ExecResult;
use crate::relay::relay;
use crate::request::ExecRequest;

/// How long a command and its descendants have between TERM and KILL.
const GRACE: Duration = Duration::from_secs(1);

pub(super) fn serve(keeper: &Keeper, client: &Client, request: ExecRequest) {
    if let Err(error) = run(keeper, client, request) {
        client.send(&Reply::Failed(error));
    }
}

fn run(keeper: &Keeper, client: &Client, request: ExecRequest) -> Result<()> {
    let live = keeper.ready()?;
    let _busy = live.warden.busy();
    let mut command = live.command_as(request.user, request.command, request.terminal.as_ref());
    command.env.extend(request.env);
    if let Some(workdir) = &request.workdir {
        command.cwd = super::project::working_directory(&keeper.run, Some(workdir))?;
    }
    let mut process = live.sandbox.spawn(command)?;
    process.stdin.take().inspect(|input| client.give_input(input));

    let (remote, timed_out) = (&process.remote(), &AtomicBool::new(false));
    let (still_running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(Control::Signal(signal)) = client.hear() {
                remote.signal(signal);
            }
            // Nobody is left to read it. After its own end, this does nothing.
            remote.end_with_descendants(GRACE);
        });
        if let Some(timeout) = request.timeout {
            scope.spawn(move || {
                if ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                    timed_out.store(true, Ordering::SeqCst);
                    remote.end_with_descendants(GRACE);
                }
            });
        }
        let exit = relay(process, &live.masker, |stream, bytes| client.output(stream, bytes));
        drop(still_running);
        client.send_last(&Reply::Exited(ExecResult::new(exit, timed_out.load(Ordering::SeqCst))));
    });
    Ok(())
}
