//! `secret set`, `ls` and `rm`.

use clap::{ArgGroup, Subcommand};
use stowbox_engine::secrets::SecretSummary;
use stowbox_engine::{Engine, HostRule, Result};

use super::{ProjectChoice, hidden_input};
use crate::ui::{Ui, columns};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Store a secret, for the settings' project or else for all; its value comes on stdin
    #[command(
        group(ArgGroup::new("use").required(true)),
        after_help = "Examples:\n  stowbox secret set STRIPE_KEY --host api.stripe.com\n  \
                      stowbox secret set TEST_PASSWORD --expose < password.txt"
    )]
    Set {
        /// The variable that stands for it in a sandbox
        name: String,
        /// Add it to requests to this host; the sandbox holds only a placeholder
        #[arg(long, value_name = "HOST[:PORT]", group = "use")]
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

impl Command {
    pub(super) fn run(self, ui: &Ui, engine: &Engine) -> Result<()> {
        match self {
            Self::Set { name, host, expose, project } => {
                let project = project.resolve(engine)?;
                let secret = SecretSummary::new(&name, project.as_deref(), host, expose)?;
                if let Some(warning) =
                    engine.set_secret(&secret, &hidden_input::read(ui, &name)?)?
                {
                    ui.note(&warning);
                }
                let owner = owner(&secret);
                ui.note(&format!(
                    "Stored {name} for {owner}. Give it to a run with `--secret {name}`."
                ));
                ui.result(&secret, String::new)
            }
            Self::Ls { all, project } => {
                let secrets = match all {
                    true => engine.all_secrets()?,
                    false => engine.secrets(project.resolve(engine)?.as_deref())?,
                };
                let header = ["NAME", "PROJECT", "GOES TO", "SET"].map(String::from);
                ui.result(&secrets, || columns([header].into_iter().chain(secrets.iter().map(row))))
            }
            Self::Rm { name, project } => {
                let secret = engine.remove_secret(project.resolve(engine)?.as_deref(), &name)?;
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
