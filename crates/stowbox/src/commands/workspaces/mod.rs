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
use crate::Context;
use crate::ui::{Bar, Ui};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// List, make, remove, export, sync and check workspaces
    #[command(subcommand, after_help = "Example:\n  stowbox workspace create shop --from shop.zip")]
    Workspace(manage::Command),
    /// Read and write a workspace's files, whether or not a sandbox runs on it
    #[command(subcommand, after_help = "Example:\n  stowbox files get shop src/main.rs")]
    Files(files::Command),
    #[command(flatten)]
    History(history::Command),
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let (ui, engine) = (&context.ui, context.local_engine()?);
        let screen = Screen { ui, engine: &engine, bar: Bar::start(!ui.quiet) };
        let (notes, warnings) = (|note: &str| screen.note(note), |text: &str| screen.warn(text));
        let report = screen.bar.reporter();
        let report = move |progress: Progress| report(progress.into());
        match context.remote()? {
            Some(server) => {
                let project = engine.defaults()?.project;
                self.run_with(&server.workspaces(project, &warnings, report), &screen)
            }
            None => {
                self.run_with(&engine.workspaces(&notes, &warnings).with_progress(report), &screen)
            }
        }
    }

    fn run_with(self, workspaces: &dyn Backend, screen: &Screen) -> Result<Status> {
        match self {
            Self::Workspace(command) => command.run(workspaces, screen),
            Self::Files(command) => command.run(workspaces, screen).map(|()| 0),
            Self::History(command) => command.run(workspaces, screen).map(|()| 0),
        }
    }
}

/// The terminal, on which a progress bar must make way for all else.
struct Screen<'a> {
    ui: &'a Ui,
    /// This machine's, even with a server: it judges the paths of downloads and uploads.
    engine: &'a Engine,
    bar: Bar,
}

impl Screen<'_> {
    fn note(&self, note: &str) {
        self.bar.suspend(|| self.ui.note(note));
    }

    /// Tells what fell short, even when quiet.
    fn warn(&self, warning: &str) {
        self.bar.suspend(|| self.ui.warn(warning));
    }

    /// Takes the bar away for good, since the results come now.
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
