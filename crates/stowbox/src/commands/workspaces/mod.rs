//! The commands about workspaces, their files and their history.

mod destination;
mod files;
mod history;
mod manage;
mod sync;

use clap::Subcommand;
use stowbox_engine::workspaces::{Backend, Progress};
use stowbox_engine::{Engine, Result};

use super::Status;
use crate::context::Context;
use crate::ui::{Bar, Ui};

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

/// Terminal output that suspends the progress bar while it prints.
struct ProgressUi<'a> {
    ui: &'a Ui,
    /// The local engine, even with a server: it checks the paths of downloads and uploads.
    engine: &'a Engine,
    bar: Bar,
}

impl ProgressUi<'_> {
    fn note(&self, note: &str) {
        self.bar.suspend(|| self.ui.note(note));
    }

    /// Prints a warning, even with `--quiet`.
    fn warn(&self, warning: &str) {
        self.bar.suspend(|| self.ui.warn(warning));
    }

    /// Removes the bar, and returns the `Ui` for printing the result.
    fn finish(&self) -> &Ui {
        self.bar.finish();
        self.ui
    }
}

/// Counts things, as in `1 file` and `2 files`.
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}
