//! The state directory, `STOWBOX_HOME`: its layout and its locks.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::secret::SecretValue;
use stowbox_model::variables::Variables;
use stowbox_sandbox::SlotLock;

use super::postgres::lock::SharedLock;

const PRIVATE: u32 = 0o700;

/// The canonical path of a state directory that exists, with its configuration.
#[derive(Clone)]
pub(crate) struct Home(PathBuf, Arc<HomeConfig>);

struct HomeConfig {
    database: Option<SecretString>,
    key: Option<PathBuf>,
    capabilities: Capabilities,
}

/// What the code that uses a state directory may rely on. The placement sets these.
#[derive(Clone)]
pub(crate) struct Capabilities {
    /// The directory outlives its runs. If not, only what reaches the bucket is kept.
    pub(crate) is_durable: bool,
    /// All machines that write these workspaces share the database, and take their locks in it.
    pub(crate) shares_database: bool,
    /// A sandbox can mount a `/proc` of its own.
    pub(crate) can_mount_proc: bool,
    /// Git runs on a job's project only inside namespaces, and fails without them.
    pub(crate) requires_namespaces: bool,
    /// Where stored secrets are read, if not from the database.
    pub(crate) secrets: Option<Arc<dyn SecretSource>>,
}

impl Capabilities {
    /// An ordinary machine's.
    pub(crate) const MACHINE: Self = Self {
        is_durable: true,
        shares_database: false,
        can_mount_proc: true,
        requires_namespaces: true,
        secrets: None,
    };
}

/// Reads stored secrets for a run whose database does not hold them.
pub(crate) trait SecretSource: Send + Sync {
    /// Returns the secret that the run's project has under `name`.
    fn secret(&self, home: &Home, name: &str) -> Result<SecretValue>;
}

/// A lock that is held until this is dropped, or its process dies.
pub(crate) struct Guard {
    _shared: Option<SharedLock>,
    _local: SlotLock,
}

/// What a lock protects.
#[derive(Clone, Copy)]
pub(crate) enum Lock<'a> {
    /// Held by a keeper for its life, or by whoever finishes its run. Only the holder writes the record.
    Run(&'a RunId),
    /// Held while a workspace is claimed, filled, rewritten or removed.
    Workspace(&'a WorkspaceName),
    /// Held by a sweeper that was started in the background, so that there is only one.
    BackgroundSweep,
    /// Held while a run is submitted under this idempotency key.
    Submission(&'a str),
    /// Held while a new SQLite file changes its journal mode.
    Migration,
    /// Held while any package cache is claimed, expired or has its hosts rewritten.
    Caches,
    /// Held while the record of a host folder that sandboxes write is changed.
    WritableFolders,
    /// Held during a named job that only one process may do at a time.
    Named(&'a str),
}

impl Lock<'_> {
    fn slot(self) -> u64 {
        let name = match self {
            Self::Run(id) => format!("run {id}"),
            Self::Workspace(name) => format!("workspace {name}"),
            Self::BackgroundSweep => "background sweep".into(),
            Self::Submission(key) => format!("submission {key}"),
            Self::Migration => "migration".into(),
            Self::Caches => "caches".into(),
            Self::WritableFolders => "writable folders".into(),
            Self::Named(name) => format!("chore {name}"),
        };
        let mut slot = [0; 8];
        blake3::Hasher::new().update(name.as_bytes()).finalize_xof().fill(&mut slot);
        u64::from_le_bytes(slot)
    }
}

impl Home {
    /// The variables that say where an installation's state is.
    pub(crate) const VARIABLES: [&str; 3] =
        ["STOWBOX_HOME", "STOWBOX_DATABASE", "STOWBOX_KEY_FILE"];

    /// Finds the directory that `variables` name, and makes it if it is missing.
    pub(crate) fn open(variables: &Variables, capabilities: Capabilities) -> Result<Self> {
        let path = (variables.path("STOWBOX_HOME"))
            .or_else(|| Some(variables.path("HOME")?.join(".local/share/stowbox")))
            .ok_or_else(|| {
                Error::invalid("neither STOWBOX_HOME nor HOME is set")
                    .with_hint("Set STOWBOX_HOME to the folder where stowbox may keep its state.")
            })?;
        let open = || {
            make_folder(&path)?;
            if fs::metadata(&path)?.permissions().mode() & 0o777 != PRIVATE {
                fs::set_permissions(&path, Permissions::from_mode(PRIVATE))?;
            }
            fs::canonicalize(&path)
        };
        let path = open().cannot(format_args!("use {} as STOWBOX_HOME", path.display()))?;
        let config = HomeConfig {
            database: variables.get("STOWBOX_DATABASE").map(|url| url.trim().into()),
            key: variables.path("STOWBOX_KEY_FILE"),
            capabilities,
        };
        Ok(Self(path, config.into()))
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.1.capabilities
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("state.db")
    }

    /// The PostgreSQL database that replaces the file, if there is one.
    pub(crate) fn database_url(&self) -> Option<&str> {
        self.1.database.as_ref().map(ExposeSecret::expose_secret)
    }

    pub(crate) fn key(&self) -> PathBuf {
        self.1.key.clone().unwrap_or_else(|| self.0.join("key"))
    }

    pub(crate) fn mirrors(&self) -> PathBuf {
        self.0.join("mirrors")
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    pub(crate) fn agents(&self) -> PathBuf {
        self.0.join("agents")
    }

    /// Where folders wait to be deleted, so that a half-deleted one is never in use.
    pub(crate) fn trash(&self) -> PathBuf {
        self.0.join("trash")
    }

    pub(crate) fn workspace(&self, name: &WorkspaceName) -> PathBuf {
        self.0.join("workspaces").join(name.as_str())
    }

    /// What a run needs until it is `done`: its socket and its keeper's repository.
    pub(crate) fn scratch(&self, id: &RunId) -> PathBuf {
        self.0.join("runs").join(id.as_str())
    }

    pub(crate) fn log(&self, id: &RunId) -> PathBuf {
        self.0.join("logs").join(id.as_str())
    }

    /// stowbox's own steps for a run.
    pub(crate) fn trace(&self, id: &RunId) -> PathBuf {
        self.0.join("traces").join(id.as_str())
    }

    /// Calls `use_path` with a path to the keeper's socket that is short enough for a socket address.
    pub(crate) fn with_socket<T>(
        &self,
        id: &RunId,
        use_path: impl FnOnce(PathBuf) -> io::Result<T>,
    ) -> io::Result<T> {
        let scratch = File::open(self.scratch(id))?;
        use_path(format!("/proc/self/fd/{}/socket", scratch.as_raw_fd()).into())
    }

    pub(crate) fn lock(&self, lock: Lock) -> Result<Guard> {
        let local = SlotLock::take(&self.locks(), lock.slot()).cannot("take a lock")?;
        let shared = self.shared_database_for(lock).map(|url| SharedLock::take(url, lock.slot()));
        Ok(Guard { _shared: shared.transpose()?, _local: local })
    }

    pub(crate) fn try_lock(&self, lock: Lock) -> Result<Option<Guard>> {
        let local = SlotLock::try_take(&self.locks(), lock.slot()).cannot("take a lock")?;
        let Some(local) = local else { return Ok(None) };
        let shared =
            self.shared_database_for(lock).map(|url| SharedLock::try_take(url, lock.slot()));
        Ok(match shared.transpose()? {
            Some(None) => None,
            shared => Some(Guard { _shared: shared.flatten(), _local: local }),
        })
    }

    /// Returns the database in which `lock` is taken too, since other machines may want it.
    fn shared_database_for(&self, lock: Lock) -> Option<&str> {
        self.database_url().filter(|_| match lock {
            Lock::Named(_) => true,
            // These guard what is on one machine. A placement tracks runs across machines itself.
            Lock::Run(_) | Lock::Migration | Lock::Caches | Lock::WritableFolders => false,
            _ => self.capabilities().shares_database,
        })
    }

    pub(crate) fn is_free(&self, lock: Lock) -> Result<bool> {
        SlotLock::is_free(&self.locks(), lock.slot()).cannot("test a lock")
    }

    fn locks(&self) -> PathBuf {
        self.0.join("locks")
    }
}

/// Makes a folder and its parents, for this user alone.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)
}

/// Replaces a file, whose folder is made if need be. A crash leaves the old content or the new.
pub(crate) fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    make_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Like [`write_durably`], for a value as JSON.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write_durably(path, &serde_json::to_vec(value)?)
}

/// Reads a file, or returns `None` if it is not there.
pub(crate) fn read_if_present(path: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Reads the first `limit` bytes, or all if there are fewer.
pub(crate) fn read_at_most(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// Refuses `what` if a newer stowbox has written it.
pub(crate) fn check_format<T: Ord + Display>(
    what: impl Display,
    format: T,
    known: T,
) -> Result<()> {
    if format <= known {
        return Ok(());
    }
    let message = format!("{what} has format {format}, and this stowbox knows {known}");
    Err(Error::new(ErrorKind::Failed, message).with_hint("Upgrade stowbox."))
}

/// Treats "it is not there" as success.
pub(crate) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Returns when a file or folder last changed in any way.
pub(crate) fn change_time(metadata: &fs::Metadata) -> io::Result<Timestamp> {
    let nanoseconds =
        i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec());
    Timestamp::from_nanosecond(nanoseconds).map_err(io::Error::other)
}
