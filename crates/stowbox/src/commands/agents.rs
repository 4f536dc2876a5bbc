//! The commands about agents.

use clap::Subcommand;
use serde_json::json;
use stowbox_engine::{AgentKind, Result, WorkspaceName};
use stowbox_server::InstalledAgent;

use super::Status;
use crate::context::Context;
use crate::ui::records::relative;
use crate::ui::{columns, one_line};

#[derive(Subcommand)]
pub(crate) enum AgentGroupCommand {
    /// List and install agents
    #[command(subcommand)]
    #[command(after_help = "Example:\n  stowbox agent install claude")]
    Agent(AgentCommand),
    /// List the conversations that agents have had in a workspace
    #[command(
        after_help = "Example:\n  stowbox sessions shop\n  stowbox run -w shop --resume a1b2 \"now add tests\""
    )]
    Sessions {
        /// The workspace
        #[arg(value_name = "WS")]
        workspace: WorkspaceName,
    },
}

#[derive(Subcommand)]
pub(crate) enum AgentCommand {
    /// List the agents, with their pinned and installed versions
    #[command(after_help = "Example:\n  stowbox agent ls")]
    Ls,
    /// Install an agent now, and not at its first run
    #[command(after_help = "Example:\n  stowbox agent install claude")]
    Install {
        #[arg(help = AgentKind::choices())]
        name: AgentKind,
        /// Install this version [default: the one that a run would use]
        #[arg(long)]
        version: Option<String>,
    },
}

impl AgentGroupCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let ui = &context.ui;
        match self {
            Self::Sessions { workspace } => {
                let all = context.dispatch(
                    |engine| engine.agents().conversations(&workspace),
                    |server| server.list(&["workspaces", workspace.as_str(), "sessions"], &()),
                )?;
                let header = ["HASH", "AGENT", "UPDATED", "FIRST WORDS"].map(String::from);
                let rows = all.iter().map(|it| {
                    [
                        it.hash.clone(),
                        it.agent.to_string(),
                        relative(it.time),
                        one_line(&it.first_words, 60),
                    ]
                });
                ui.result(&all, || columns([header].into_iter().chain(rows)))?;
            }
            Self::Agent(AgentCommand::Ls) => {
                let agents = context.dispatch(
                    |engine| engine.agents().list(),
                    |server| server.list(&["agents"], &()),
                )?;
                let header = ["NAME", "PACKAGE", "PINNED", "INSTALLED"].map(String::from);
                let rows = agents.iter().map(|agent| {
                    [
                        agent.name.to_string(),
                        agent.package.clone(),
                        agent.pinned.clone(),
                        agent.installed.join(", "),
                    ]
                });
                ui.result(&agents, || columns([header].into_iter().chain(rows)))?;
            }
            Self::Agent(AgentCommand::Install { name, version }) => {
                let version = context.dispatch(
                    |engine| {
                        Ok(engine
                            .agents()
                            .install(name, version.clone(), &|note| ui.note(note))?
                            .version)
                    },
                    |server| {
                        let path = ["agents", &name.to_string(), "install"];
                        let installed: InstalledAgent =
                            server.post(&path, &json!({"version": version}))?;
                        Ok(installed.version)
                    },
                )?;
                ui.result(&json!({"name": name, "version": version}), || {
                    format!("{name} {version}\n")
                })?;
            }
        }
        Ok(0)
    }
}
