//! The commands about a project's settings, secrets and learnings.

mod hidden_input;
mod learnings;
mod secrets;
mod settings;

use clap::{Args, Subcommand};
use stowbox_engine::{Engine, Result};

use super::Status;
use crate::Context;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a stowbox.toml that fits this folder, and trust it
    #[command(after_help = "Example:\n  cd shop && stowbox init")]
    Init,
    Trust(settings::Trust),
    /// Show the settings in force, or their schema
    #[command(subcommand, after_help = "Example:\n  stowbox config show")]
    Config(settings::Config),
    /// Store, list and delete secrets
    #[command(
        subcommand,
        after_help = "Example:\n  stowbox secret set STRIPE_KEY --host api.stripe.com"
    )]
    Secret(secrets::Command),
    /// Review what agents propose to tell later runs
    #[command(subcommand, after_help = "Example:\n  stowbox learnings ls")]
    Learnings(learnings::Command),
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let (ui, engine) = (&context.ui, &context.engine()?);
        match self {
            Self::Init => settings::init(ui, engine),
            Self::Trust(command) => command.run(ui, engine),
            Self::Config(command) => command.run(ui, engine),
            Self::Secret(command) => command.run(ui, engine),
            Self::Learnings(command) => command.run(ui, engine),
        }?;
        Ok(0)
    }
}

#[derive(Args)]
pub(crate) struct ProjectChoice {
    /// Act on this project [default: the settings' `name`]
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Act as if the settings named no project
    #[arg(long, conflicts_with = "project")]
    global: bool,
}

impl ProjectChoice {
    fn resolve(self, engine: &Engine) -> Result<Option<String>> {
        if self.global || self.project.is_some() {
            return Ok(self.project);
        }
        Ok(engine.defaults()?.project)
    }
}
