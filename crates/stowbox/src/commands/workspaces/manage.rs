//! `stowbox workspace`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Subcommand;
use serde_json::json;
use stowbox_engine::workspaces::{
    Backend, Pruned, Summary, Verified, WorkspaceRef, WorkspaceState,
};
use stowbox_engine::{Error, Result, WorkspaceName};

use super::destination::download;
use super::{ProgressUi, Status, counted, size, sync};
use crate::ui::records::relative;
use crate::ui::{columns, printable};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum WorkspaceCommand {
    /// List the workspaces of this machine and of the store
    #[command(after_help = "Example:\n  stowbox workspace ls")]
    Ls,
    /// Make a workspace
    #[command(after_help = "Example:\n  stowbox workspace create shop --from shop.zip")]
    Create {
        /// Its name
        name: WorkspaceName,
        /// Copy in a folder, a tar, tar.gz or zip file, or an export
        #[arg(long, value_name = "DIR|ARCHIVE")]
        from: Option<PathBuf>,
        /// The project that it belongs to [default: the settings' `name`]
        #[arg(long, value_name = "NAME")]
        project: Option<String>,
        /// Save and upload what the host folder's git ignores, too
        #[arg(long, requires = "from")]
        upload_ignored: bool,
    },
    /// Delete a workspace and its checkpoints, from the store too
    #[command(after_help = "Example:\n  stowbox workspace rm shop")]
    Rm {
        /// The workspace
        name: WorkspaceName,
        /// Stop its sandbox, and discard work that is not delivered
        #[arg(short, long)]
        force: bool,
    },
    /// Write a workspace's project, home and data as a plain tar
    #[command(after_help = "Example:\n  stowbox workspace export shop shop.tar")]
    Export {
        /// The workspace, as it is now or as it was at a checkpoint
        #[arg(value_name = "NAME[@CHECKPOINT]")]
        source: WorkspaceRef,
        /// Where to write it; `-` is stdout
        #[arg(value_name = "FILE.tar")]
        file: PathBuf,
    },
    /// Keep a workspace's project in step with a host folder or a bucket prefix, both ways
    Sync(sync::Sync),
    /// Drop old checkpoints, and free their space
    ///
    /// It keeps the newest 20, all of the last two days, one a day for 30 days, those that you
    /// gave a message, and those that wait for upload.
    #[command(after_help = "Example:\n  stowbox workspace prune shop --keep-last 5")]
    Prune {
        /// The workspace [default: all]
        name: Option<WorkspaceName>,
        /// Keep only so many of the newest checkpoints
        #[arg(long, value_name = "N")]
        keep_last: Option<NonZeroUsize>,
    },
    /// Read every checkpoint, here and in the store, and name what is damaged
    #[command(after_help = "Example:\n  stowbox workspace verify shop --repair")]
    Verify {
        /// The workspace [default: all]
        name: Option<WorkspaceName>,
        /// Replace a bad pack where the other side has a sound one
        #[arg(long)]
        repair: bool,
    },
}

impl WorkspaceCommand {
    pub(super) fn run(self, workspaces: &dyn Backend, screen: &ProgressUi) -> Result<Status> {
        match self {
            Self::Ls => {
                let all = workspaces.list()?;
                let head = ["NAME", "STATE", "FILES", "SIZE", "SAVED", "NOTES"].map(String::from);
                let table = || columns([head].into_iter().chain(all.iter().map(row)));
                screen.finish().result(&all, table)?;
            }
            Self::Create { name, from, project, upload_ignored } => {
                // The path is checked locally, since a server receives only the files.
                from.iter()
                    .try_for_each(|path| screen.engine.host().resolve_path(path).map(drop))?;
                let made = workspaces.create(
                    project.as_deref(),
                    &name,
                    from.as_deref(),
                    upload_ignored,
                )?;
                let ui = screen.finish();
                ui.note(&format!(
                    "Made {name}: {}, {}",
                    counted(made.files, "file"),
                    size(made.bytes)
                ));
                ui.result(&json!({"name": name, "checkpoint": made.checkpoint}), String::new)?;
            }
            Self::Rm { name, force } => {
                workspaces.remove(&name, force)?;
                screen.finish().result(&json!({"name": name}), String::new)?;
            }
            Self::Export { source, file } => {
                if file.extension().is_some_and(|ending| {
                    ["gz", "tgz", "zip", "zst", "xz"].iter().any(|it| ending == *it)
                }) {
                    return Err(Error::invalid("an export is a plain tar")
                        .with_hint("Name it NAME.tar, or give `-` and pipe it to gzip."));
                }
                let name = format!("{}.tar", source.workspace);
                download(screen, workspaces.export(&source)?, &file, name.as_ref())?;
            }
            Self::Sync(command) => command.run(workspaces, screen)?,
            Self::Prune { name, keep_last } => {
                let pruned = workspaces.prune(name.as_ref(), keep_last)?;
                screen.finish().result(&pruned, || describe_pruned(&pruned))?;
            }
            Self::Verify { name, repair } => {
                let verified = workspaces.verify(name.as_ref(), repair)?;
                screen.finish().result(&verified, || describe_verified(&verified))?;
                return Ok(verified.faults.iter().any(|fault| !fault.is_repaired).into());
            }
        }
        Ok(0)
    }
}

fn row(summary: &Summary) -> [String; 6] {
    let state = match summary.state {
        WorkspaceState::Running => "running",
        WorkspaceState::Stopped => "stopped",
        WorkspaceState::Remote => "remote",
    };
    let notes = [
        summary.sandbox.as_ref().map(|id| format!("sandbox {id}")),
        summary.expires_at.map(|time| format!("expires {}", relative(time))),
        summary.has_unpushed_work.then(|| "unpushed work".into()),
        summary.is_upload_pending.then(|| "not uploaded".into()),
    ];
    [
        summary.name.to_string(),
        state.into(),
        summary.files.to_string(),
        size(summary.bytes),
        summary.saved_at.map_or("-".into(), relative),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

fn describe_pruned(pruned: &Pruned) -> String {
    let (dropped, freed) = (counted(pruned.checkpoints, "checkpoint"), size(pruned.bytes));
    let mut text = format!("Dropped {dropped}, and freed {freed} on this machine.\n");
    if pruned.remote_packs_deleted + pruned.remote_packs_waiting > 0 {
        text += &format!(
            "Deleted {} from the store, and marked {} for a prune a day from now.\n",
            counted(pruned.remote_packs_deleted, "pack"),
            pruned.remote_packs_waiting
        );
    }
    text
}

fn describe_verified(verified: &Verified) -> String {
    let faults = verified.faults.iter().map(|fault| {
        let state = match (fault.is_repaired, fault.is_missing) {
            (true, _) => "repaired",
            (_, true) => "missing",
            _ => "damaged",
        };
        printable(&format!(
            "{state}: {} (needed by {})\n",
            fault.place,
            fault.workspaces.join(", ")
        ))
    });
    let (packs, found) =
        (counted(verified.packs, "pack"), counted(verified.faults.len() as u64, "fault"));
    faults.chain([format!("Read {packs}, and found {found}.\n")]).collect()
}
