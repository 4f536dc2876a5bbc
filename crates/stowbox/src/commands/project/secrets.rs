//! `secret set`, `ls` and `rm`.

use clap::{ArgGroup, Subcommand};
use serde_json::json;
use stowbox_engine::secrets::{ExposeSecret, SecretSummary};
use stowbox_engine::{HostRule, Result};
use stowbox_server::client::Method;

use super::{ProjectChoice, hidden_input, query_for};
use crate::context::Context;
use crate::ui::columns;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum SecretCommand {
    /// Store a secret, for the settings' project or else for all; its value comes on stdin
    #[command(
        group(ArgGroup::new("use").required(true)),
        after_help = "Examples:\n  stowbox secret set STRIPE_KEY --host api.stripe.com\n  \
                      stowbox secret set TEST_PASSWORD --expose < password.txt"
    )]
    Set {
        /// The variable that stands for it in a sandbox
        name: String,
        /// Add it to requests to these hosts; the sandbox holds only a placeholder
        #[arg(long, value_name = "HOST[:PORT]", num_args = 1.., value_delimiter = ',', group = "use")]
        host: Vec<HostRule>,
        /// Put the value itself in the sandbox; it is masked in logs and never pushed
        #[arg(long, group = "use")]
        expose: bool,
        #[command(flatten)]
        project: ProjectChoice,
    },
    /// List the secrets that a run can ask for, without their values
    #[command(after_help = "Example:\n  stowbox secret ls --all")]
    Ls {
        /// List those of all projects
        #[arg(short, long, conflicts_with_all = ["project", "global"])]
        all: bool,
        #[command(flatten)]
        project: ProjectChoice,
    },
    /// Delete a secret
    #[command(after_help = "Example:\n  stowbox secret rm STRIPE_KEY")]
    Rm {
        /// The secret's name
        name: String,
        #[command(flatten)]
        project: ProjectChoice,
    },
}

impl SecretCommand {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let ui = &context.ui;
        match self {
            Self::Set { name, host, expose, project } => {
                let project = project.resolve(context)?;
                let asked = SecretSummary::new(&name, project.as_deref(), host, expose)?;
                let value = hidden_input::read(ui, &name)?;
                let (warnings, secret) = context.dispatch(
                    |engine| Ok((Vec::from_iter(engine.secrets().set(&asked, &value)?), asked.clone())),
                    |server| {
                        let body = json!({
                            "value": value.expose_secret(), "hosts": asked.hosts, "exposed": expose, "project": project
                        });
                        let stored = server.fetch(server.request(Method::PUT, &["secrets", &name], &()).json(&body))?;
                        Ok((server.take_warnings(), stored))
                    },
                )?;
                warnings.iter().for_each(|warning| ui.note(warning));
                let owner = owner(&secret);
                ui.note(&format!(
                    "Stored {name} for {owner}. A run gets it only with `--secret {name}`."
                ));
                ui.result(&secret, String::new)
            }
            Self::Ls { all, project } => {
                let secrets = if all {
                    context.dispatch(
                        |engine| engine.secrets().list_all(),
                        |server| server.list(&["secrets"], &()),
                    )?
                } else {
                    let project = project.resolve(context)?;
                    context.dispatch(
                        |engine| engine.secrets().list(project.as_deref()),
                        |server| server.list(&["secrets"], &query_for(project.as_deref())),
                    )?
                };
                let header = ["NAME", "PROJECT", "GOES TO", "SET"].map(String::from);
                ui.result(&secrets, || columns([header].into_iter().chain(secrets.iter().map(row))))
            }
            Self::Rm { name, project } => {
                let project = project.resolve(context)?;
                let secret = context.dispatch(
                    |engine| engine.secrets().remove(project.as_deref(), &name),
                    |server| server.delete(&["secrets", &name], &json!({"project": project})),
                )?;
                ui.note(&format!("Deleted {name} of {}.", owner(&secret)));
                ui.result(&secret, String::new)
            }
        }
    }
}

fn owner(secret: &SecretSummary) -> String {
    secret.project.as_ref().map_or("every project".into(), |name| format!("project {name}"))
}

fn row(secret: &SecretSummary) -> [String; 4] {
    let hosts: Vec<_> = secret.hosts.iter().map(HostRule::to_string).collect();
    [
        secret.name.clone(),
        secret.project.clone().unwrap_or("(all)".into()),
        if secret.is_exposed { "(the sandbox)".into() } else { hosts.join(", ") },
        secret.updated_at.strftime("%F").to_string(),
    ]
}
