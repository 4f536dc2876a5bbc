//! The commands that look at, or act on, sandboxes and runs that exist.

use std::time::Duration;

use clap::Subcommand;
use stowbox_engine::{EXIT_UNDELIVERED, HostRule, Record, Result, State, parse_duration};

use super::Status;
use crate::Context;
use crate::ui::{Ui, records};

#[derive(Subcommand)]
pub(crate) enum Command {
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
    /// Let a living sandbox reach more hosts
    #[command(after_help = "Example:\n  stowbox allow 3f2a api.example.com")]
    Allow {
        /// Its id, or a unique prefix of that
        id: String,
        /// HOST[:PORT], *.DOMAIN or `public`
        #[arg(value_name = "HOST", required = true)]
        hosts: Vec<HostRule>,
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

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let (ui, engine) = (&context.ui, context.engine()?);
        let notes = |note: &str| ui.note(note);
        match self {
            Self::Ps { all } => {
                let list = engine.list(all)?;
                ui.result(&list, || records::table(&list))?;
            }
            Self::Show { id } => {
                let record = engine.show(&id)?;
                ui.result(&record, || records::details(&record))?;
            }
            Self::Stop { id } => return finished(ui, &engine.stop(&id, &notes)?),
            Self::Deliver { id } => return finished(ui, &engine.deliver(&id, &notes)?),
            Self::Extend { id, duration } => {
                let record = engine.extend(&id, duration)?;
                ui.note(&format!("{} now ends {}", record.id, records::relative(record.deadline)));
                ui.result(&record, String::new)?;
            }
            Self::Allow { id, hosts } => ui.result(&engine.allow(&id, hosts)?, String::new)?,
            Self::Sweep => {
                let sweep = engine.sweep(&notes)?;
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
