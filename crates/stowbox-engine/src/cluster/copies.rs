//! What a server keeps on its own disk. All of it is a copy, of the bucket or of the database.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stowbox_files::remove_tree;
use tempfile::NamedTempFile;

use crate::error::{Attempt, Result};
use crate::history::{self, History};
use crate::home::{Home, Lock, make_folder, unless_missing};
use crate::names::{RunId, WorkspaceName};
use crate::state::{Database, WorkspaceRow};
use crate::workspace::Workspace;

/// How long a server keeps a workspace that nobody has asked it about.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);

/// Each copy has a file here, which says which workspace of that name it is of.
fn stamps(home: &Home) -> PathBuf {
    home.path().join("copies")
}

/// In a cluster, drops a copy of a workspace that another server has removed since. The caller holds its lock.
pub(crate) fn discard_if_stale(home: &Home, row: &WorkspaceRow) -> Result<()> {
    if home.cluster().is_none() {
        return Ok(());
    }
    let (path, stamp) = (stamps(home).join(row.name.as_str()), row.created_at.to_string());
    if fs::read_to_string(&path).ok().as_ref() != Some(&stamp) {
        discard_copy(home, &row.name)?;
    }
    make_folder(&stamps(home))
        .and_then(|()| fs::write(path, stamp))
        .cannot("note a workspace's use")
}

/// Drops this server's copy of a workspace, and leaves the bucket alone. The caller holds its lock.
pub(crate) fn discard_copy(home: &Home, name: &WorkspaceName) -> Result<()> {
    unless_missing(fs::remove_file(stamps(home).join(name.as_str())))
        .cannot("drop a workspace's copy")?;
    let workspace = Workspace::new(home, name.clone());
    remove_tree(workspace.path())?;
    History::local(home, workspace).forget_here()
}

pub(super) fn discard_idle(home: &Home) -> Result<()> {
    let is_idle = |path: &Path| {
        let used = fs::metadata(path).and_then(|found| found.modified());
        used.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > IDLE_LIFETIME))
    };
    for stamp in fs::read_dir(stamps(home)).into_iter().flatten().flatten() {
        if let Ok(name) = stamp.file_name().to_string_lossy().parse()
            && is_idle(&stamp.path())
            && let Some(_lock) = home.try_lock(Lock::Workspace(&name))?
        {
            discard_copy(home, &name)?;
        }
    }
    history::free_packs(home)
}

/// As much of a run's log as has been fetched, in a file that goes with this.
pub(crate) struct LogCopy {
    file: NamedTempFile,
    length: u64,
}

impl LogCopy {
    /// Returns one in a cluster, where a log is in the database.
    pub(crate) fn if_needed(home: &Home) -> Result<Option<Self>> {
        let file = home.cluster().map(|_| NamedTempFile::new_in(home.path())).transpose();
        Ok(file.cannot("copy the log")?.map(|file| Self { file, length: 0 }))
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.file.path().into()
    }

    /// Fetches some more, and says whether there was any.
    pub(crate) fn extend(&mut self, database: &Database, id: &RunId) -> Result<bool> {
        let pieces = database.log_from(id, self.length)?;
        for piece in &pieces {
            self.file.write_all(piece).cannot("copy the log")?;
            self.length += piece.len() as u64;
        }
        Ok(!pieces.is_empty())
    }
}
