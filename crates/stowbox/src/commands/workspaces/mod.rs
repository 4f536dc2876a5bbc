//! The commands about workspaces, their files and their history.

mod destination;
mod display;
mod files;
mod history;
mod manage;
mod sync;

use clap::Subcommand;
use stowbox_engine::Result;
use stowbox_engine::workspaces::{Backend, Progress};

use super::{Status, review};
use crate::context::Context;
use crate::ui::Bar;
use display::{ProgressUi, counted, size};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum StorageCommand {
    /// List, make, remove, export, sync and check workspaces
    #[command(subcommand, after_help = "Example:\n  stowbox workspace create shop --from shop.zip")]
    Workspace(manage::WorkspaceCommand),
    /// Read and write a workspace's files, whether or not a sandbox runs on it
    #[command(subcommand, after_help = "Example:\n  stowbox files get shop src/main.rs")]
    Files(files::FilesCommand),
    #[command(flatten)]
    History(history::HistoryCommand),
}

impl StorageCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        if let Self::History(history::HistoryCommand::Diff { target, from: None, .. }) = &self {
            return review::diff(context, target);
        }
        let (ui, engine) = (&context.ui, context.local_engine()?);
        let screen = ProgressUi { ui, engine: &engine, bar: Bar::start(!ui.quiet) };
        let (notes, warnings) = (|note: &str| screen.note(note), |text: &str| screen.warn(text));
        let report = screen.bar.reporter();
        let report = move |progress: Progress| report(progress.into());
        match context.remote()? {
            Some(server) => {
                let project = engine.defaults()?.sandbox.project;
                self.run_with(&server.workspaces(project, &warnings, report), &screen)
            }
            None => self.run_with(
                &engine.workspaces().with_notes(&notes, &warnings).with_progress(report),
                &screen,
            ),
        }
    }

    fn run_with(self, workspaces: &dyn Backend, screen: &ProgressUi) -> Result<Status> {
        match self {
            Self::Workspace(command) => command.run(workspaces, screen),
            Self::Files(command) => command.run(workspaces, screen).map(|()| 0),
            Self::History(command) => command.run(workspaces, screen).map(|()| 0),
        }
    }
}
