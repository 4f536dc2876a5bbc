//! `stowbox database`.

use clap::{Args, Subcommand, ValueEnum};
use stowbox_engine::{DatabaseKind, Result};

use super::Status;
use crate::context::Context;

#[derive(Args)]
#[command(
    after_help = "Example:\n  STOWBOX_DATABASE=postgres://… stowbox database move --to postgres"
)]
pub(crate) struct Database {
    #[command(subcommand)]
    command: DatabaseCommand,
}

#[derive(Subcommand)]
enum DatabaseCommand {
    /// Copy all state to the other database; STOWBOX_DATABASE names PostgreSQL in both directions
    #[command(after_help = "Example:\n  stowbox database move --to postgres")]
    Move {
        /// The database to use from now on
        #[arg(long, value_name = "KIND")]
        to: TargetDatabase,
        /// Drop what that database holds
        #[arg(long)]
        replace: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum TargetDatabase {
    Postgres,
    Sqlite,
}

impl Database {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let DatabaseCommand::Move { to, replace } = self.command;
        let (to, next) = match to {
            TargetDatabase::Postgres => {
                (DatabaseKind::Postgres, "Keep STOWBOX_DATABASE set from now on.")
            }
            TargetDatabase::Sqlite => (DatabaseKind::Sqlite, "Unset STOWBOX_DATABASE from now on."),
        };
        let moved = context.engine()?.move_database(to, replace)?;
        let rows: u64 = moved.iter().map(|table| table.rows).sum();
        context.ui.result(&moved, || format!("Rows moved: {rows}. {next}\n")).map(|()| 0)
    }
}
