//! The commands about a workspace's past.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use serde_json::json;
use stowbox_engine::workspaces::{
    Backend, Change, ChangeStatus, Checkpoint, DiffRange, Kind, WorkspaceRef,
};
use stowbox_engine::{Error, Result, WorkspaceName};

use super::destination::to_stdout;
use super::{ProgressUi, size};
use crate::ui::records::relative;
use crate::ui::{columns, one_line, printable};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum HistoryCommand {
    /// Save a workspace as it is now, and print the checkpoint's id
    #[command(after_help = "Example:\n  stowbox checkpoint shop -m \"before the upgrade\"")]
    Checkpoint {
        /// The workspace
        #[arg(value_name = "WS")]
        workspace: WorkspaceName,
        /// What it is for; `workspace prune` keeps a checkpoint that has one
        #[arg(short, long, value_name = "TEXT")]
        message: Option<String>,
    },
    /// List a workspace's checkpoints, oldest first
    #[command(after_help = "Example:\n  stowbox history shop")]
    History {
        /// The workspace
        #[arg(value_name = "WS")]
        workspace: WorkspaceName,
    },
    /// Show a thread's whole change, or what changed in a workspace since a checkpoint
    #[command(after_help = "Examples:\n  stowbox diff 3f2a\n  stowbox diff -p shop 9c1e")]
    Diff {
        /// Show a patch between checkpoints, and not only the names
        #[arg(short, long)]
        patch: bool,
        /// Any run of the thread, or its pull request's URL; with a checkpoint, the workspace
        #[arg(value_name = "ID|WS")]
        target: String,
        /// The earlier checkpoint
        from: Option<String>,
        /// The later checkpoint [default: the workspace as it is now]
        to: Option<String>,
    },
    /// Take a workspace back to a checkpoint; what it holds now is saved first
    #[command(after_help = "Example:\n  stowbox rewind shop 3f2a")]
    Rewind {
        /// The workspace
        #[arg(value_name = "WS[@CHECKPOINT]")]
        target: WorkspaceRef,
        /// The checkpoint's id, or a unique prefix of that
        checkpoint: Option<String>,
        /// Rewrite the host folder of a run with --dir, but for its .git
        #[arg(short, long)]
        force: bool,
    },
    /// Start a new workspace from another; nothing is copied until it is used
    #[command(after_help = "Example:\n  stowbox fork shop@3f2a shop-retry")]
    Fork {
        /// The workspace, as it is now or as it was at a checkpoint
        #[arg(value_name = "WS[@CHECKPOINT]")]
        source: WorkspaceRef,
        /// The new workspace's name
        new: WorkspaceName,
    },
}

impl HistoryCommand {
    /// Has `complete` change the name of the workspace that the command is about.
    pub(super) fn complete_with(
        &mut self,
        complete: impl FnOnce(&mut WorkspaceName) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Checkpoint { workspace, .. } | Self::History { workspace } => complete(workspace),
            Self::Rewind { target: named, .. } | Self::Fork { source: named, .. } => {
                complete(&mut named.workspace)
            }
            Self::Diff { target, .. } => {
                let mut workspace = target.parse()?;
                complete(&mut workspace).map(|()| *target = workspace.to_string())
            }
        }
    }

    pub(super) fn run(self, workspaces: &dyn Backend, screen: &ProgressUi) -> Result<()> {
        match self {
            Self::Checkpoint { workspace, message } => {
                let taken = workspaces.checkpoint(&workspace, message.as_deref())?;
                screen.finish().result(&taken, || format!("{}\n", taken.id))
            }
            Self::History { workspace } => {
                let all = workspaces.history(&workspace)?;
                let head = ["ID", "TAKEN", "FILES", "SIZE", "MESSAGE"].map(String::from);
                screen
                    .finish()
                    .result(&all, || columns([head].into_iter().chain(all.iter().map(row))))
            }
            Self::Diff { patch, target, from, to } => {
                let workspace: WorkspaceName = target.parse()?;
                let span = DiffRange { from, to, ..DiffRange::default() };
                if !patch {
                    let changes = workspaces.changes(&workspace, &span)?;
                    return screen
                        .finish()
                        .result(&changes, || columns(changes.iter().map(change)));
                }
                let patch = workspaces.patch(&workspace, &span)?;
                if !screen.ui.json && !io::stdout().is_terminal() {
                    return to_stdout(screen, |out| patch.write_to(out));
                }
                let mut bytes = Vec::new();
                patch.write_to(&mut bytes)?;
                let text = String::from_utf8_lossy(&bytes);
                screen.finish().result(&json!({"patch": text}), || printable(&text))
            }
            Self::Rewind {
                target: WorkspaceRef { workspace, checkpoint: joined },
                checkpoint,
                force,
            } => {
                let checkpoint = joined.xor(checkpoint).ok_or_else(|| {
                    Error::invalid("name one checkpoint, as WS CHECKPOINT or WS@CHECKPOINT")
                        .with_hint(format_args!("List them with `stowbox history {workspace}`."))
                })?;
                let rewound = workspaces.rewind(&workspace, &checkpoint, force)?;
                let ui = screen.finish();
                ui.note(&format!(
                    "Rewound {workspace}. `stowbox history {workspace}` has what it held before."
                ));
                ui.result(&rewound, String::new)
            }
            Self::Fork { source, new } => {
                let first = workspaces.fork(&source, &new)?;
                let ui = screen.finish();
                ui.note(&format!("Forked {}@{first} as {new}", source.workspace));
                ui.result(&json!({"name": new, "checkpoint": first}), String::new)
            }
        }
    }
}

fn row(checkpoint: &Checkpoint) -> [String; 5] {
    let Checkpoint { id, time, message, files, bytes, .. } = checkpoint;
    [id.clone(), relative(*time), files.to_string(), size(*bytes), one_line(message, 100)]
}

fn change(change: &Change) -> [String; 2] {
    let letter = match change.status {
        ChangeStatus::Added => "A",
        ChangeStatus::Modified => "M",
        ChangeStatus::Deleted => "D",
    };
    let slash = if change.kind == Kind::Folder { "/" } else { "" };
    [letter.into(), format!("{}{slash}", change.path.display())]
}
