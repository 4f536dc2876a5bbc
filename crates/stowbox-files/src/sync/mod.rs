//! Two-way sync between a project folder and a peer: a host folder, or objects in a bucket.
//!
//! A round scans both sides, plans against the *base* (what both held when they
//! last agreed), applies the plan and records the new base. A kill at any instant
//! loses nothing: the next round finishes the work, at worst with a needless conflict.
//!
//! | | Host folder | Bucket |
//! |---|---|---|
//! | Files | carried | carried, as objects of the same name |
//! | Permission bits | carried | stay in the project; a new file gets 0644 |
//! | Links | carried as text, never followed | skipped and named |
//! | Empty folders | carried | stay in the project; folder markers are ignored |
//! | Modification times | not carried | not carried |
//! | Special files, and `.git` at any depth | skipped and named | skipped and named |
//!
//! When both sides changed a file, the peer's version keeps the name and the
//! project's becomes `NAME.conflict-N.EXT`, on both sides. A folder keeps its name
//! against a file. An edit outlives a deletion.
//!
//! Each change in a bucket has a precondition, which a store may ignore, as MinIO does
//! on a deletion. A process that holds a file open while the sync replaces it writes on
//! to the old file.

mod apply;
mod bucket;
mod bucket_client;
mod conditions;
mod error;
mod listing;
mod local;
mod model;
mod plan;
#[cfg(test)]
mod plan_tests;
mod replica;
mod replicas;
mod report;
mod round;
mod scan;
mod state;
mod stored_path;
mod workers;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use stowbox_util::if_present;

use self::bucket_client::BucketClient;
pub use self::conditions::ConditionalConnector;
pub use self::error::SyncError;
use self::local::LocalFolder;
use self::model::Both;
pub use self::model::Side;
pub use self::plan::original_of;
use self::replica::Replica;
use self::replicas::{ProgressCounter, Replicas};
pub use self::report::{Action, Carried, Conflict, SyncReport};
use self::round::Round;
use self::scan::Rules;
use self::state::StateFile;
use crate::Progress;
use crate::dir::Dir;
use crate::relative::normalize;

/// How many rounds one sync takes to catch up with files that change under it.
const MAX_ROUNDS: usize = 3;

/// The other side of a sync.
#[derive(Debug, Clone)]
pub enum Peer {
    /// A host folder. It is made if it is missing and nothing has been synced yet.
    Folder(PathBuf),
    /// Plain objects under a prefix.
    Bucket {
        /// A client that no other runtime uses, since its connections belong to one. It has a
        /// [`ConditionalConnector`], and deletes objects one by one.
        store: Arc<dyn ObjectStore>,
        /// The prefix as other tools show it, not percent-encoded. It may be empty.
        prefix: String,
        /// The name of the peer in messages and in the state, such as `s3://bucket/prefix`.
        /// For GCS it must start with `gs://`.
        url: String,
    },
}

/// A project and its peer, locked against any other sync with the same state file.
pub struct Syncer {
    sides: Both<Box<dyn Replica>>,
    rules: Rules,
    state: StateFile,
}

impl Syncer {
    /// Takes the lock and reads the state, which must be kept outside both sides.
    ///
    /// Beside `state_file` come two more, with `.lock` and `.new` added to its name.
    pub fn open(project: &Path, peer: Peer, state_file: &Path) -> Result<Self, SyncError> {
        let project = real_path(project)?;
        let state_file = real_path(state_file)?;
        refuse_overlap(&project, &state_file)?;
        let mut rules = Rules::default();
        let (peer, folder): (Box<dyn Replica>, _) = match peer {
            Peer::Folder(path) => {
                let path = real_path(&path)?;
                refuse_overlap(&path, &project)?;
                refuse_overlap(&project, &path)?;
                refuse_overlap(&path, &state_file)?;
                (Box::new(LocalFolder::new(path.clone())), Some(path))
            }
            Peer::Bucket { store, prefix, url } => {
                let bucket = BucketClient::new(store, &prefix, url)?;
                rules.max_object_name = Some(bucket.max_name_bytes());
                (Box::new(bucket), None)
            }
        };
        let state = StateFile::open(state_file, peer.name())?;
        if let Some(path) = folder.filter(|_| state.current.base.is_empty()) {
            std::fs::create_dir_all(&path).map_err(SyncError::io("make", &path))?;
        }
        Ok(Self {
            sides: Both { project: Box::new(LocalFolder::new(project)), peer },
            rules,
            state,
        })
    }

    /// Sets the paths, relative to the project, that neither side reads or writes at or below.
    pub fn leave_out(&mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        let paths = paths.into_iter().filter_map(|path| normalize(path.as_ref()));
        self.rules.left_out = paths.collect::<BTreeSet<_>>();
    }

    /// Sets the paths whose conflict copies stay on the side where they are made.
    ///
    /// A pattern that hides such a path from git does not hide its copy, which has another name.
    pub fn keep_conflicts_of(&mut self, paths: BTreeSet<PathBuf>) {
        self.rules.private = paths;
    }

    /// Syncs once. `progress` is called from several threads.
    ///
    /// With nothing to sync, it reads no file and writes nothing, so it can be called in a loop.
    pub fn run(&mut self, progress: impl Fn(Progress) + Sync) -> Result<SyncReport, SyncError> {
        let mut report = SyncReport::default();
        let both = Both { project: &*self.sides.project, peer: &*self.sides.peer };
        let sides = Replicas { both, progress: ProgressCounter::new(&progress) };
        let round = Round { sides, rules: &self.rules };
        for _ in 0..MAX_ROUNDS {
            round.run(&mut self.state, &mut report)?;
            if report.unsettled.is_empty() {
                break;
            }
        }
        Ok(report)
    }
}

/// Resolves the links in a path whose last names may not exist yet.
fn real_path(path: &Path) -> Result<PathBuf, SyncError> {
    let failed = SyncError::io("open", path);
    let absolute = std::path::absolute(path).map_err(&failed)?;
    for existing in absolute.ancestors() {
        if let Some(real) = if_present(existing.canonicalize()).map_err(&failed)? {
            return Ok(real.iter().chain(absolute.iter().skip(existing.iter().count())).collect());
        }
    }
    Ok(absolute)
}

fn refuse_overlap(outer: &Path, inner: &Path) -> Result<(), SyncError> {
    // Comparing folders as well as paths sees through a bind mount of `outer`.
    let is_within = || Dir::open_trusted(inner)?.is_within(&Dir::open_trusted(outer)?);
    if inner.starts_with(outer) || is_within().unwrap_or(false) {
        return Err(SyncError::Overlap { outer: outer.into(), inner: inner.into() });
    }
    Ok(())
}
