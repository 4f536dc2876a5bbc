//! `mail receive`, `flush` and `watch`.

use clap::Subcommand;
use stowbox_engine::Result;
use stowbox_mail::Log;

use super::Status;
use crate::context::Context;
use crate::stdin::Stdin;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum MailCommand {
    /// Store one mail from stdin, for whose sender you vouch
    #[command(after_help = "Example:\n  stowbox mail receive <question.eml && stowbox mail flush")]
    Receive {
        /// The agent's workspace or address [default: each that the mail is addressed to]
        #[arg(long, value_name = "AGENT")]
        to: Option<String>,
    },
    /// Fetch, answer and send all mail that waits
    #[command(after_help = "Example:\n  stowbox mail flush")]
    Flush {
        /// Also try again the mail that a server refused, or that was given up
        #[arg(long)]
        failed: bool,
    },
    /// Fetch, answer and send mail for ever, as `serve` does too
    #[command(after_help = "Example:\n  stowbox mail watch")]
    Watch,
}

impl MailCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let (ui, engine) = (&context.ui, context.engine()?);
        let log = Log { notes: &|note| ui.note(note), warnings: &|warning| ui.warn(warning) };
        match self {
            Self::Receive { to } => {
                let receipts = stowbox_mail::receive(&engine, to.as_deref(), Stdin)?;
                receipts.iter().for_each(|receipt| ui.note(&receipt.to_string()));
                ui.result(&receipts, String::new).map(|()| 0)
            }
            Self::Flush { failed } => {
                if failed {
                    stowbox_mail::retry_all(&engine)?;
                }
                let report = stowbox_mail::flush(&engine, log)?;
                report.errors.iter().for_each(|error| ui.error(error));
                ui.result(&report, String::new).map(|()| (!report.errors.is_empty()).into())
            }
            Self::Watch => {
                stowbox_mail::agents(&engine)?;
                stowbox_mail::watch(&engine, log)
            }
        }
    }
}
