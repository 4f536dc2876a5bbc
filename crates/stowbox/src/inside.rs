//! The `stowbox` command as it is inside a sandbox, where it only talks to its keeper.

use std::{env, io};

use clap::{Parser, Subcommand};
use stowbox_engine::{Stream, Variables, inside};

use crate::ui::{Status, Ui};

/// Talk to this sandbox's keeper
#[derive(Parser)]
#[command(name = "stowbox", bin_name = "stowbox")]
enum GuestCommand {
    /// Propose what later runs on this project should know
    #[command(subcommand)]
    Learnings(Learnings),
    /// Take a checkpoint for the tool call that stdin describes
    #[command(hide = true)]
    Hook,
    /// Work on files as the keeper asks on stdin
    #[command(hide = true)]
    Files,
}

#[derive(Subcommand)]
enum Learnings {
    /// Propose a learning. Later runs get it once a person has approved it
    #[command(after_help = "Example:\n  stowbox learnings add \"The tests need TZ=UTC.\"")]
    Add {
        /// One fact, in a sentence or two
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
}

pub(crate) fn main() -> Status {
    let ui = Ui::new(false, false, &Variables::default());
    match GuestCommand::parse_from(env::args_os().skip(1)) {
        // Errors are ignored, so that the agent's tool call does not fail. The keeper records them.
        GuestCommand::Hook => inside::tool_call_ended(io::stdin()).map_or(0, |()| 0),
        GuestCommand::Files => {
            inside::serve_files(env::home_dir().unwrap_or_default()).map_or(1, |()| 0)
        }
        GuestCommand::Learnings(Learnings::Add { text }) => inside::propose_learning(&text)
            .and_then(|id| {
                ui.write(
                    Stream::Stdout,
                    format!("Proposed as {id}; a person will review it.\n").as_bytes(),
                )
            })
            .map_or_else(|error| ui.fail(&error, false), |()| 0),
    }
}
