//! `exec`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use stowbox_engine::{ExecRequest, LaunchRequest, Result, User, parse_duration};

use super::Status;
use super::launch::launch;
use super::options::read_variables;
use crate::attach::TerminalChoice;
use crate::context::Context;

#[derive(Args)]
#[command(after_help = "Example:\n  stowbox exec --timeout 5m 3f2a -- npm test")]
pub(crate) struct Exec {
    /// The sandbox: its id, a unique prefix of that, or its workspace
    id: String,
    /// The program to run, and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// End the command, and all that it started, after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Set a variable, or pass on one of your own
    #[arg(short, long, value_name = "K=V|K")]
    env: Vec<String>,
    /// Start in this subfolder of the project
    #[arg(long, value_name = "REL")]
    workdir: Option<PathBuf>,
    /// Run it as `user` or `root` [default: the sandbox's own]
    #[arg(short, long, value_name = "NAME")]
    user: Option<User>,
    #[command(flatten)]
    terminal: TerminalChoice,
}

impl Exec {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let request = ExecRequest {
            command: self.command,
            env: read_variables("--env", self.env, &context.variables)?,
            workdir: self.workdir,
            timeout: self.timeout,
            user: self.user,
            terminal: self.terminal.resolve(context),
        };
        launch(context, LaunchRequest::Exec(self.id, request))
    }
}
