//! `stowbox files`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;
use stowbox_engine::workspaces::{Backend, Entry, EntryKind, WorkspacePath, WorkspaceRef};
use stowbox_engine::{Error, Result, WorkspaceName};

use super::destination::download;
use super::{ProgressUi, size};
use crate::stdin::Stdin;
use crate::ui::columns;
use crate::ui::records::relative;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum FilesCommand {
    /// List a folder
    #[command(after_help = "Example:\n  stowbox files ls shop /data")]
    Ls {
        #[command(flatten)]
        source: SourceArgs,
        /// A path as the sandbox sees it; a relative one is under /workspace
        #[arg(default_value = ".")]
        path: OsString,
    },
    /// Download a file
    #[command(after_help = "Example:\n  stowbox files get shop@3f2a src/main.rs old.rs")]
    Get {
        #[command(flatten)]
        source: SourceArgs,
        /// A path as the sandbox sees it; a relative one is under /workspace
        path: OsString,
        /// The file to write, or the folder to write it into; `-` is stdout
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Upload a file, making its parents
    #[command(after_help = "Example:\n  echo hello | stowbox files put shop notes/today.txt")]
    Put {
        /// The workspace
        #[arg(value_name = "WS")]
        workspace: WorkspaceName,
        /// A path as the sandbox sees it; a relative one is under /workspace
        path: OsString,
        /// What to upload; `-` is stdin
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Remove a file, a link or a folder
    #[command(after_help = "Example:\n  stowbox files rm -r shop build")]
    Rm {
        /// Remove a folder with all that it holds
        #[arg(short, long)]
        recursive: bool,
        /// The workspace
        #[arg(value_name = "WS")]
        workspace: WorkspaceName,
        /// A path as the sandbox sees it; a relative one is under /workspace
        path: OsString,
    },
}

#[derive(Args)]
pub(crate) struct SourceArgs {
    /// The workspace, as it is now or as it was at a checkpoint
    #[arg(value_name = "WS[@CHECKPOINT]")]
    moment: WorkspaceRef,
    /// Read from this checkpoint
    #[arg(long, value_name = "CHECKPOINT")]
    at: Option<String>,
}

impl SourceArgs {
    fn moment(self) -> Result<WorkspaceRef> {
        if self.at.is_some() && self.moment.checkpoint.is_some() {
            return Err(Error::invalid("give --at or WS@CHECKPOINT, not both"));
        }
        Ok(WorkspaceRef { checkpoint: self.at.or(self.moment.checkpoint), ..self.moment })
    }
}

impl FilesCommand {
    pub(super) fn workspace(&mut self) -> &mut WorkspaceName {
        match self {
            Self::Ls { source, .. } | Self::Get { source, .. } => &mut source.moment.workspace,
            Self::Put { workspace, .. } | Self::Rm { workspace, .. } => workspace,
        }
    }

    pub(super) fn run(self, workspaces: &dyn Backend, screen: &ProgressUi) -> Result<()> {
        match self {
            Self::Ls { source, path } => {
                let entries =
                    workspaces.list_files(&source.moment()?, &WorkspacePath::parse(path)?)?;
                screen.finish().result(&entries, || columns(entries.iter().map(row)))
            }
            Self::Get { source, path, file } => {
                let path = WorkspacePath::parse(path)?;
                let content = workspaces.get_file(&source.moment()?, &path)?;
                download(screen, content, &file, path.as_ref().file_name().unwrap_or_default())
            }
            Self::Put { workspace, path, file } => {
                let path = WorkspacePath::parse(path)?;
                let size = workspaces.put_file(&workspace, &path, open(screen, &file)?)?;
                screen
                    .finish()
                    .result(&json!({"path": path.to_string(), "size": size}), String::new)
            }
            Self::Rm { recursive, workspace, path } => {
                let path = WorkspacePath::parse(path)?;
                workspaces.remove_file(&workspace, &path, recursive)?;
                screen.finish().result(&json!({"path": path.to_string()}), String::new)
            }
        }
    }
}

fn open(screen: &ProgressUi, file: &Path) -> Result<Box<dyn Read + Send>> {
    if file != Path::new("-") {
        return Ok(Box::new(screen.engine.host().open_file(file)?));
    }
    if io::stdin().is_terminal() {
        screen.finish().note("Type the content, then Ctrl-D.");
    }
    Ok(Box::new(Stdin))
}

fn row(entry: &Entry) -> [String; 5] {
    let kind = match entry.kind {
        EntryKind::File => "file",
        EntryKind::Directory => "directory",
        EntryKind::Symlink => "symlink",
        EntryKind::Fifo => "fifo",
        EntryKind::Socket => "socket",
        EntryKind::Device => "device",
    };
    let size = if entry.kind == EntryKind::File { size(entry.size) } else { "-".into() };
    let target = entry.target.as_ref().map(|target| format!(" -> {}", target.display()));
    let name = format!("{}{}", entry.name.display(), target.unwrap_or_default());
    [kind.into(), format!("{:o}", entry.mode), size, relative(entry.modified), name]
}
