//! The commands about a project's settings, secrets and learnings.

mod hidden_input;
mod learnings;
mod secrets;
mod settings;
mod stored;

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use stowbox_engine::{Error, Result};

pub(super) use settings::offer_trust;

use super::Status;
use crate::context::Context;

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
    fn resolve(self, context: &Context) -> Result<Option<String>> {
        if !self.global {
            return self.project.map_or_else(
                || Ok(context.local_engine()?.defaults()?.sandbox.project),
                |name| Ok(Some(name)),
            );
        }
        // A server reads "no project" as the token's own project, so `--global` must be refused
        // here.
        let token: Option<Value> =
            context.remote()?.map(|server| server.get(&["me"], &())).transpose()?;
        match token.as_ref().and_then(|token| token["project"].as_str()) {
            Some(own) => {
                Err(Error::forbidden(format_args!("this token is only for project {own}")))
            }
            None => Ok(None),
        }
    }
}

/// Returns the query that lists the secrets or learnings for the runs of `project`.
fn query_for(project: Option<&str>) -> Value {
    json!({"project": project, "global": project.is_none()})
}
