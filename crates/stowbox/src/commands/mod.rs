//! The commands. Each turns its arguments into one engine call, and shows the result.

mod agents;
mod database;
mod exec;
mod images;
mod launch;
mod limit_options;
mod logs;
mod machine;
mod mail;
mod mcp;
mod options;
mod project;
mod review;
mod run;
mod sandboxes;
mod server;
mod workspaces;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use stowbox_engine::{Console, LOG_VARIABLE, Result, init_log};

use crate::context::Context;
use crate::ui::{Status, log};

/// Sandboxes and durable workspaces for coding agents
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  stowbox run --repo URL --agent claude \"fix the login bug\""
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print one JSON value on stdout; a run's own output moves to stderr
    #[arg(long, global = true, help_heading = "Output")]
    pub(crate) json: bool,
    /// Print no progress and no summary
    #[arg(short, long, global = true, help_heading = "Output")]
    pub(crate) quiet: bool,
    /// Take the project's settings from this file [default: the nearest stowbox.toml, once trusted]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

// With `defer`, only the chosen command's arguments are built. Building them all slows every start.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run an agent's task or a command in a new sandbox, and deliver its work
    Run(Box<run::Run>),
    /// Start a sandbox that lasts until `stop` or its deadline, and print its id
    Create(Box<run::Create>),
    /// Run a command in a running sandbox
    Exec(exec::Exec),
    /// Print what a run's job wrote, or what its agent did
    Logs(logs::Logs),
    /// Fetch a thread's branch into this checkout, and switch to it
    Checkout(review::Checkout),
    /// Give an MCP client sandboxes with these options, on stdin and stdout
    Mcp(Box<mcp::Mcp>),
    #[command(flatten)]
    Sandboxes(sandboxes::SandboxCommand),
    #[command(flatten)]
    Workspaces(workspaces::StorageCommand),
    #[command(flatten)]
    Project(project::ConfigurationCommand),
    #[command(flatten)]
    Agents(agents::AgentGroupCommand),
    /// Move the installation's state between SQLite and PostgreSQL
    Database(database::Database),
    /// Run the agents that can be written to
    #[command(subcommand, after_help = "Example:\n  stowbox mail watch")]
    Mail(mail::MailCommand),
    #[command(flatten)]
    Server(server::ServerCommand),
    /// List, pull, build and remove images
    #[command(subcommand, after_help = "Example:\n  stowbox image build standard")]
    Image(images::ImageCommand),
    #[command(flatten)]
    Machine(machine::MachineCommand),
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<Status> {
        self.start_log(context)?;
        if self.uses_settings() {
            project::offer_trust(context)?;
        }
        match self {
            Self::Run(command) => command.run(context),
            Self::Create(command) => command.run(context),
            Self::Exec(command) => command.run(context),
            Self::Logs(command) => command.run(context),
            Self::Checkout(command) => command.run(context),
            Self::Mcp(command) => command.run(context),
            Self::Sandboxes(command) => command.run(context),
            Self::Workspaces(command) => command.run(context),
            Self::Project(command) => command.run(context),
            Self::Agents(command) => command.run(context),
            Self::Mail(command) => command.run(context),
            Self::Server(command) => command.run(context),
            Self::Database(command) => command.run(context),
            Self::Image(command) => command.run(context),
            Self::Machine(command) => command.run(context, Cli::command),
        }
    }

    /// A server prints its log. Any other command does so only if asked to.
    fn start_log(&self, Context { ui, variables, .. }: &Context) -> Result<()> {
        let (process, prints) = match self {
            Self::Server(server::ServerCommand::Serve { private, .. }) => ("server", !private),
            _ => ("cli", false),
        };
        let prints = !ui.quiet && (prints || variables.get(LOG_VARIABLE).is_some());
        let console: Console = if ui.json { log::print_json } else { log::print };
        init_log(process, variables, prints.then_some(console))
    }

    /// Whether to prompt about an untrusted settings file first. The engine refuses one regardless.
    fn uses_settings(&self) -> bool {
        match self {
            Self::Database(_) | Self::Checkout(_) => false,
            Self::Project(command) => !matches!(
                command,
                project::ConfigurationCommand::Trust { .. }
                    | project::ConfigurationCommand::Init
                    | project::ConfigurationCommand::Project(_)
            ),
            Self::Image(command) => matches!(command, images::ImageCommand::Build(_)),
            Self::Run(_) | Self::Create(_) | Self::Workspaces(_) | Self::Agents(_) => true,
            Self::Mail(_) | Self::Mcp(_) => true,
            Self::Server(command) => matches!(command, server::ServerCommand::Serve { .. }),
            Self::Exec(_) | Self::Logs(_) | Self::Sandboxes(_) | Self::Machine(_) => false,
        }
    }

    /// Whether the command exits with a child's code, so that stowbox's own errors use high codes.
    pub(crate) fn starts_a_process(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Create(_) | Self::Exec(_))
    }
}
