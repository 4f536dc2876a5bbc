//! The commands. Each turns its arguments into one engine call, and shows the result.

mod agents;
mod database;
mod exec;
mod images;
mod limit_options;
mod logs;
mod machine;
mod mail;
mod mcp;
mod options;
mod orders;
mod project;
mod run;
mod sandboxes;
mod server;
mod workspaces;

use clap::Subcommand;
use stowbox_engine::Result;

use crate::Context;

/// The code that the process exits with.
pub(crate) type Status = i32;

// With `defer`, only the chosen command's arguments are built. Building them all slows every start.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run an agent's task or a command in a new sandbox, and deliver its work
    Run(Box<run::Run>),
    /// Start a sandbox that lasts until `stop` or its deadline, and print its id
    Create(Box<run::Create>),
    /// Run a command in a living sandbox
    Exec(exec::Exec),
    /// Print what a run's job wrote, or what its agent did
    Logs(logs::Logs),
    /// Give an MCP client sandboxes with these options, on stdin and stdout
    Mcp(Box<mcp::Mcp>),
    #[command(flatten)]
    Sandboxes(sandboxes::Command),
    #[command(flatten)]
    Workspaces(workspaces::Command),
    #[command(flatten)]
    Project(project::Command),
    #[command(flatten)]
    Agents(agents::Command),
    /// Move the installation's state between SQLite and PostgreSQL
    Database(database::Database),
    /// Run the agents that can be written to
    #[command(subcommand, after_help = "Example:\n  stowbox mail watch")]
    Mail(mail::Command),
    #[command(flatten)]
    Server(server::Command),
    /// List, pull, build and remove images
    #[command(subcommand, after_help = "Example:\n  stowbox image build standard")]
    Image(images::Command),
    #[command(flatten)]
    Machine(machine::Command),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<Status> {
        if self.uses_settings() {
            project::offer_trust(context)?;
        }
        match self {
            Self::Run(command) => command.run(context),
            Self::Create(command) => command.run(context),
            Self::Exec(command) => command.run(context),
            Self::Logs(command) => command.run(context),
            Self::Mcp(command) => command.run(context),
            Self::Sandboxes(command) => command.run(context),
            Self::Workspaces(command) => command.run(context),
            Self::Project(command) => command.run(context),
            Self::Agents(command) => command.run(context),
            Self::Mail(command) => command.run(context),
            Self::Server(command) => command.run(context),
            Self::Database(command) => command.run(context),
            Self::Image(command) => command.run(context),
            Self::Machine(command) => command.run(context),
        }
    }

    /// Says whether it is worth asking about an untrusted file first. The engine refuses one by itself.
    fn uses_settings(&self) -> bool {
        match self {
            Self::Database(_) => false,
            Self::Project(command) => !matches!(
                command,
                project::Command::Trust { .. }
                    | project::Command::Init
                    | project::Command::Project(_)
            ),
            Self::Image(command) => matches!(command, images::Command::Build(_)),
            Self::Run(_) | Self::Create(_) | Self::Workspaces(_) | Self::Agents(_) => true,
            Self::Mail(_) | Self::Mcp(_) => true,
            Self::Server(command) => matches!(command, server::Command::Serve { .. }),
            Self::Exec(_) | Self::Logs(_) | Self::Sandboxes(_) | Self::Machine(_) => false,
        }
    }

    /// Such a command leaves the low exit codes to its process.
    pub(crate) fn starts_a_process(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Create(_) | Self::Exec(_))
    }
}
