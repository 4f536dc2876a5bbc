//! The commands that look at, or act on, sandboxes and runs that exist.

use std::num::NonZeroU16;
use std::time::Duration;

use clap::Subcommand;
use serde_json::json;
use stowbox_engine::server::{Preview, PreviewRequest};
use stowbox_engine::{EXIT_UNDELIVERED, Error, HostRule, Record, Result, State, parse_duration};
use stowbox_server::client::Client;

use super::Status;
use crate::context::Context;
use crate::ui::{Ui, records};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum SandboxCommand {
    /// List the sandboxes and runs that are not done
    #[command(after_help = "Example:\n  stowbox ps --all")]
    Ps {
        /// List those that are done too
        #[arg(short, long)]
        all: bool,
    },
    /// Show a sandbox or run
    #[command(after_help = "Example:\n  stowbox show 3f2a --json")]
    Show {
        /// Its id, or a unique prefix of that
        id: String,
    },
    /// End a sandbox, and deliver its work
    #[command(after_help = "Example:\n  stowbox stop 3f2a")]
    Stop {
        /// Its id, or a unique prefix of that
        id: String,
    },
    /// Move a sandbox's deadline later
    #[command(after_help = "Example:\n  stowbox extend 3f2a 30m")]
    Extend {
        /// Its id, or a unique prefix of that
        id: String,
        /// How much time to add
        #[arg(value_parser = parse_duration)]
        duration: Duration,
    },
    /// Let a running sandbox reach more hosts
    #[command(after_help = "Example:\n  stowbox allow 3f2a api.example.com")]
    Allow {
        /// Its id, or a unique prefix of that
        id: String,
        /// HOST[:PORT], *.DOMAIN or `public`
        #[arg(value_name = "HOST", required = true)]
        hosts: Vec<HostRule>,
    },
    /// Print a link to a port inside a server's sandbox
    #[command(after_help = "Example:\n  stowbox preview 3f2a 5173")]
    Preview {
        /// Its id, or a unique prefix of that
        id: String,
        /// The port inside
        port: NonZeroU16,
        /// How long the link works [default: 1d]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires_in: Option<Duration>,
    },
    /// Try again to deliver a run, with your present credentials
    #[command(after_help = "Example:\n  GITHUB_TOKEN=... stowbox deliver 3f2a")]
    Deliver {
        /// Its id, or a unique prefix of that
        id: String,
    },
    /// Finish the runs of dead keepers, retry deliveries, and delete what has expired
    #[command(after_help = "Example:\n  stowbox sweep")]
    Sweep,
}

impl SandboxCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let ui = &context.ui;
        let notes = |note: &str| ui.note(note);
        match self {
            Self::Ps { all } => {
                let list = context
                    .dispatch(|engine| engine.runs().list(all), |server| server.runs(all))?;
                ui.result(&list, || records::table(&list))?;
            }
            Self::Show { id } => {
                let record = context.dispatch(
                    |engine| engine.runs().get(&id),
                    |server| server.get(&["runs", &id], &()),
                )?;
                ui.result(&record, || records::details(&record))?;
            }
            Self::Stop { id } => {
                let stop = |server: &Client| server.post(&["runs", &id, "stop"], &());
                return finished(
                    ui,
                    &context.dispatch(|engine| engine.runs().stop(&id, &notes), stop)?,
                );
            }
            Self::Deliver { id } => {
                let deliver = |server: &Client| server.post(&["runs", &id, "deliver"], &());
                return finished(
                    ui,
                    &context.dispatch(|engine| engine.runs().deliver(&id, &notes), deliver)?,
                );
            }
            Self::Extend { id, duration } => {
                let record = context.dispatch(
                    |engine| engine.sandboxes().extend(&id, duration),
                    |server| {
                        server.post(
                            &["sandboxes", &id, "extend"],
                            &json!({"duration": format!("{}ms", duration.as_millis())}),
                        )
                    },
                )?;
                ui.note(&format!("{} now ends {}", record.id, records::relative(record.deadline)));
                ui.result(&record, String::new)?;
            }
            Self::Allow { id, hosts } => {
                let record = context.dispatch(
                    |engine| engine.sandboxes().allow(&id, hosts.clone()),
                    |server| server.allow(&id, &hosts),
                )?;
                ui.result(&record, String::new)?;
            }
            Self::Preview { id, port, expires_in } => {
                let server = context.remote()?.ok_or_else(|| {
                    Error::invalid("previews come from a server").with_hint(
                        "Set STOWBOX_URL and STOWBOX_TOKEN, or start the sandbox with --publish.",
                    )
                })?;
                let request = PreviewRequest { port, expires_in };
                let preview: Preview = server.post(&["sandboxes", &id, "previews"], &request)?;
                ui.result(&preview, || format!("{}\n", preview.url))?;
            }
            Self::Sweep => {
                let sweep = context.dispatch(
                    |engine| engine.sweeper().sweep(&notes),
                    |server| server.post(&["sweep"], &()),
                )?;
                sweep.runs.iter().for_each(|record| ui.summary(record));
                sweep
                    .expired_workspaces
                    .iter()
                    .for_each(|name| ui.note(&format!("Deleted the workspace {name}")));
                sweep.errors.iter().for_each(|error| ui.error(error));
                ui.result(&sweep, String::new)?;
                return Ok((!sweep.errors.is_empty()).into());
            }
        }
        Ok(0)
    }
}

fn finished(ui: &Ui, record: &Record) -> Result<Status> {
    ui.summary(record);
    ui.result(record, String::new)?;
    Ok(if record.state == State::Done { 0 } else { EXIT_UNDELIVERED })
}
