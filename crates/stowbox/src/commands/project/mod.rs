//! The commands about a project's settings, secrets and learnings.

mod choice;
mod hidden_input;
mod learnings;
mod secrets;
mod settings;
mod stored;

use clap::Subcommand;
use stowbox_engine::Result;

pub(crate) use choice::ProjectChoice;
pub(super) use settings::offer_trust;

use super::Status;
use crate::context::Context;
use choice::query_for;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ConfigurationCommand {
    /// Write a stowbox.toml that fits this folder, and trust it
    #[command(after_help = "Example:\n  cd shop && stowbox init")]
    Init,
    /// Show what the nearest stowbox.toml allows, and use it until it changes
    Trust(settings::Trust),
    /// Show the settings in force, or their schema
    #[command(subcommand, after_help = "Example:\n  stowbox config show")]
    Config(settings::Config),
    /// Store a project's settings, so that a run needs only its name
    #[command(subcommand, after_help = "Example:\n  stowbox project apply ./stowbox.toml")]
    Project(stored::ProjectCommand),
    /// Store, list and delete secrets
    #[command(
        subcommand,
        after_help = "Example:\n  stowbox secret set STRIPE_KEY --host api.stripe.com"
    )]
    Secret(secrets::SecretCommand),
    /// Review what agents propose to tell later runs
    #[command(subcommand, after_help = "Example:\n  stowbox learnings ls")]
    Learnings(learnings::LearningCommand),
}

impl ConfigurationCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let (ui, engine) = (&context.ui, &context.local_engine()?);
        match self {
            Self::Init => settings::init(ui, engine),
            Self::Trust(command) => command.run(ui, engine),
            Self::Config(command) => command.run(ui, engine),
            Self::Project(command) => command.run(context),
            Self::Secret(command) => command.run(context),
            Self::Learnings(command) => command.run(context),
        }?;
        Ok(0)
    }
}
