//! Runs a client's command in the running sandbox.

use std::thread;
use std::time::Duration;

use stowbox_model::error::Result;
use stowbox_model::protocol::{Control, Reply};
use stowbox_model::record::ExecResult;
use stowbox_model::request::ExecRequest;

use crate::config::exposed::DetectedSecret;
use crate::keeper::client::Client;
use crate::keeper::sandbox::project;
use crate::keeper::shared::Keeper;
use crate::run::relay::{relay, with_timeout};

/// How long a command and its descendants have between TERM and KILL.
const GRACE: Duration = Duration::from_secs(1);

pub(super) fn serve(keeper: &Keeper, client: &Client, request: ExecRequest) -> Result<()> {
    let running = keeper.ready()?;
    let _active = running.monitor.mark_active();
    let mut command = running.command_as(request.user, request.command, request.terminal.as_ref());
    keeper.run.expose(DetectedSecret::in_variables(&request.env))?;
    command.env.extend(request.env);
    if let Some(workdir) = &request.workdir {
        command.cwd = project::working_directory(&keeper.run, Some(workdir))?;
    }
    let mut process = running.sandbox.spawn(command)?;
    process.stdin.take().inspect(|input| client.send_descriptor(input));

    let signaller = &process.signaller();
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(Control::Signal(signal)) = client.receive() {
                signaller.signal(signal);
            }
            // The client has disconnected. If the command has ended, this does nothing.
            signaller.end_with_descendants(GRACE);
        });
        let output = |stream, bytes: &[u8]| client.output(stream, bytes);
        let (exit, timed_out) = with_timeout(request.timeout, GRACE, signaller, || {
            relay(process, &running.masker, output)
        });
        client.send_last(&Reply::Exited(ExecResult::new(exit, timed_out)));
    });
    Ok(())
}
