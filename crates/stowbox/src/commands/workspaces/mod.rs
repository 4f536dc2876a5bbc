//! The commands about workspaces, their files and their history.

mod destination;
mod display;
mod files;
mod history;
mod manage;
mod sync;

use clap::Subcommand;
use stowbox_engine::workspaces::{Backend, Progress};
use stowbox_engine::{ErrorKind, Record, Result, WorkspaceName};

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
                self.run_with(context, &server.workspaces(project, &warnings, report), &screen)
            }
            None => self.run_with(
                context,
                &engine.workspaces().with_notes(&notes, &warnings).with_progress(report),
                &screen,
            ),
        }
    }

    fn run_with(
        mut self,
        context: &Context,
        workspaces: &dyn Backend,
        screen: &ProgressUi,
    ) -> Result<Status> {
        let complete = |name: &mut WorkspaceName| complete(name, context, workspaces);
        match &mut self {
            Self::Workspace(_) => {}
            Self::Files(command) => complete(command.workspace())?,
            Self::History(command) => command.complete_with(complete)?,
        }
        match self {
            Self::Workspace(command) => command.run(workspaces, screen),
            Self::Files(command) => command.run(workspaces, screen).map(|()| 0),
            Self::History(command) => command.run(workspaces, screen).map(|()| 0),
        }
    }
}

/// Replaces the start of a run's id by that run's workspace, unless a workspace has that very name.
fn complete(name: &mut WorkspaceName, context: &Context, workspaces: &dyn Backend) -> Result<()> {
    let id = name.as_str();
    let is_missing = || workspaces.history(name).is_err_and(|it| it.kind == ErrorKind::NotFound);
    if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) || !is_missing() {
        return Ok(());
    }
    let run: Result<Record> =
        context.dispatch(|engine| engine.runs().get(id), |server| server.get(&["runs", id], &()));
    match run {
        Ok(run) => *name = run.workspace,
        Err(error) if error.kind == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
