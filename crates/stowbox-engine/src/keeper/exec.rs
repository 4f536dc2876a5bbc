//! Runs a client's command in the living sandbox.

use std::thread;
use std::time::Duration;

use super::Keeper;
use super::client::Client;
use crate::config::exposed::Given;
use crate::model::error::Result;
use crate::model::protocol::{Control, Reply};
use crate::model::record::ExecResult;
use crate::model::request::ExecRequest;
use crate::run::relay::{relay, within};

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
    keeper.run.expose(Given::in_variables(&request.env))?;
    command.env.extend(request.env);
    if let Some(workdir) = &request.workdir {
        command.cwd = super::project::working_directory(&keeper.run, Some(workdir))?;
    }
    let mut process = live.sandbox.spawn(command)?;
    process.stdin.take().inspect(|input| client.give_input(input));

    let remote = &process.signaller();
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(Control::Signal(signal)) = client.hear() {
                remote.signal(signal);
            }
            // Nobody is left to read it. After its own end, this does nothing.
            remote.end_with_descendants(GRACE);
        });
        let output = |stream, bytes: &[u8]| client.output(stream, bytes);
        let (exit, timed_out) =
            within(request.timeout, GRACE, remote, || relay(process, &live.masker, output));
        client.send_last(&Reply::Exited(ExecResult::new(exit, timed_out)));
    });
    Ok(())
}
