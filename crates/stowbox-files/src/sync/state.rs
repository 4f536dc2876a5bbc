//! The state that a sync keeps between rounds: one JSON file, replaced atomically, and its lock.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stowbox_util::if_present;

use super::error::SyncError;
use super::model::{Both, Tree};
use super::stored_path::by_path;
use crate::hash::Hash;

const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    version: u64,
    peer: String,
    /// What both sides held when they last agreed on each path.
    #[serde(with = "by_path")]
    pub(super) base: Tree,
    pub(super) sides: Both<SideState>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SideState {
    /// The hashes of files, so that one whose stamp is unchanged need not be read.
    #[serde(rename = "seen", with = "by_path")]
    pub(super) hashes: BTreeMap<PathBuf, CachedHash>,
    /// The paths of the base that a round began to change on this side, with no result recorded.
    #[serde(with = "by_path")]
    pub(super) in_doubt: BTreeMap<PathBuf, ()>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CachedHash {
    /// Text that changes whenever the file does: its inode and times, or its ETag.
    pub(super) stamp: String,
    pub(super) hash: Hash,
}

pub(super) struct StateFile {
    pub(super) path: PathBuf,
    pub(super) current: State,
    /// Whether `current` differs from the file in a way that is worth a write.
    pub(super) changed: bool,
    _lock: Lock,
}

impl StateFile {
    pub(super) fn open(path: PathBuf, peer: String) -> Result<Self, SyncError> {
        let lock = Lock::take(&path.with_added_extension("lock"), &peer)?;
        let current = match if_present(fs::read(&path)).map_err(SyncError::io("read", &path))? {
            Some(json) => parse(&json, &path)?,
            None => State { version: VERSION, peer: peer.clone(), ..State::default() },
        };
        if current.peer != peer {
            return Err(SyncError::OtherPeer { state: path, recorded: current.peer, peer });
        }
        Ok(Self { path, current, changed: false, _lock: lock })
    }

    /// Makes the state durable, if it has changed.
    pub(super) fn save(&mut self) -> Result<(), SyncError> {
        if self.changed {
            self.write().map_err(SyncError::io("write", &self.path))?;
            self.changed = false;
        }
        Ok(())
    }

    fn write(&self) -> io::Result<()> {
        let new = self.path.with_added_extension("new");
        let mut file = File::create(&new)?;
        file.write_all(&serde_json::to_vec(&self.current)?)?;
        file.sync_all()?;
        fs::rename(new, &self.path)?;
        File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
    }
}

fn parse(json: &[u8], path: &Path) -> Result<State, SyncError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let damaged = |source| SyncError::DamagedState { state: path.into(), source };
    let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
    if version > VERSION {
        return Err(SyncError::NewerState { state: path.into(), version });
    }
    serde_json::from_slice(json).map_err(damaged)
}

struct Lock(File);

impl Lock {
    fn take(path: &Path, peer: &str) -> Result<Self, SyncError> {
        let failed = SyncError::io("lock", path);
        fs::create_dir_all(path.parent().unwrap_or(path)).map_err(&failed)?;
        let file = File::create(path).map_err(&failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(SyncError::Locked { peer: peer.into() }),
            Err(TryLockError::Error(source)) => Err(failed(source)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread forked shares the descriptor.
        let _ = self.0.unlock();
    }
}
