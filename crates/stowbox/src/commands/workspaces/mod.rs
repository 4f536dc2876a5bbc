//! The commands about workspaces, their files and their history.

use clap::Subcommand;
use stowbox_engine::Result;

use super::Status;
use crate::Context;

#[derive(Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(super) fn run(self, _context: &Context) -> Result<Status> {
        match self {}
    }
}
