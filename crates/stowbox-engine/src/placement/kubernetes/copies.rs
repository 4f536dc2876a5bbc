//! What a server keeps on its own disk. All of it is a copy, of the bucket or of the database.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stowbox_files::remove_tree;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use tempfile::NamedTempFile;

use crate::placement::LogSource;
use crate::run::history::{self, History};
use crate::run::workspace::Workspace;
use crate::state::database::{Database, WorkspaceRow};
use crate::state::home::{Home, Lock, make_folder, unless_missing};
use crate::state::log::{LogEntry, LogReader};

/// How long a server keeps a workspace that nobody has asked it about.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);

/// Each copy has a file here, which says which workspace of that name it is of.
fn stamps(home: &Home) -> PathBuf {
    home.path().join("copies")
}

/// Drops a copy of a workspace that another server has removed since. The caller holds its lock.
pub(crate) fn discard_if_stale(home: &Home, row: &WorkspaceRow) -> Result<()> {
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

/// As much of a run's log as has been fetched from the database, in a temporary file.
pub(super) struct LogCopy {
    home: Home,
    id: RunId,
    file: NamedTempFile,
    length: u64,
    reader: LogReader,
}

impl LogCopy {
    pub(super) fn new(home: &Home, id: &RunId) -> Result<Self> {
        let file = NamedTempFile::new_in(home.path()).cannot("copy the log")?;
        let reader = LogReader::new(file.path().into());
        Ok(Self { home: home.clone(), id: id.clone(), file, length: 0, reader })
    }
}

impl LogSource for LogCopy {
    fn next_entry(&mut self) -> Result<Option<LogEntry>> {
        loop {
            if let Some(entry) = self.reader.next()? {
                return Ok(Some(entry));
            }
            let pieces = Database::open(&self.home)?.log_from(&self.id, self.length)?;
            if pieces.is_empty() {
                return Ok(None);
            }
            for piece in &pieces {
                self.file.write_all(piece).cannot("copy the log")?;
                self.length += piece.len() as u64;
            }
        }
    }

    // A pod sends its log no more often than this.
    fn poll_interval(&self) -> Duration {
        Duration::from_millis(250)
    }
}
