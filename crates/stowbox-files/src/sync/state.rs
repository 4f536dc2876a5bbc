//! The state that a sync keeps between rounds: one JSON file, replaced atomically, and its lock.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::SyncError;
use super::model::{Both, Hash, Tree};
use crate::dir::if_present;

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
    #[serde(with = "by_path")]
    pub(super) seen: BTreeMap<PathBuf, Seen>,
    /// The paths of the base that a round set out to change here, with no result recorded.
    #[serde(with = "by_path")]
    pub(super) in_doubt: BTreeMap<PathBuf, ()>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Seen {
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

/// A path in JSON: a string, or an array of bytes if it is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ExactPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&Path> for ExactPath {
    fn from(path: &Path) -> Self {
        match path.to_str() {
            Some(text) => Self::Text(text.into()),
            None => Self::Bytes(path.as_os_str().as_encoded_bytes().into()),
        }
    }
}

impl From<ExactPath> for PathBuf {
    fn from(path: ExactPath) -> Self {
        match path {
            ExactPath::Text(text) => text.into(),
            ExactPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}

pub(super) mod exact_path {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        ExactPath::from(path).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        ExactPath::deserialize(from).map(Into::into)
    }
}

/// A map as an array of pairs, since the keys of a JSON object have to be strings.
mod by_path {
    use serde::de::Error;

    use super::*;
    use crate::path::normalize;

    pub(super) fn serialize<S: Serializer, T: Serialize>(
        map: &BTreeMap<PathBuf, T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(path, value)| (ExactPath::from(path.as_path()), value)))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        from: D,
    ) -> Result<BTreeMap<PathBuf, T>, D::Error> {
        let checked = |(path, value): (ExactPath, T)| match normalize(&PathBuf::from(path)) {
            Some(path) => Ok((path, value)),
            None => Err(D::Error::custom("a path leaves the folder")),
        };
        Vec::deserialize(from)?.into_iter().map(checked).collect()
    }
}
