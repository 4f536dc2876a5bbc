//! What a run's repository remembers between processes. It is saved before the effect it records.
//!
//! It first appears when the project is on the run's branch: until then, nothing there is this
//! run's work.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::in_place::Cover;
use crate::mirror::Mirror;
use crate::names::Format;
use crate::submodule::Place;
use crate::{BranchName, Error, Identity, Oid, Reason, Remote, Rescue, Result, Withheld};

const VERSION: u32 = 1;
const FILE: &str = "stowbox.json";

/// Where a run's work comes from and goes to, for the run's record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The repository.
    pub remote: Remote,
    /// The branch that a pull request targets: the base if that is a branch, else the default one.
    pub base_branch: Option<BranchName>,
    /// The base's commit. Only a folder worked on in place can lack one.
    pub base_commit: Option<Oid>,
    /// The run's branch.
    pub branch: BranchName,
    /// The branch's tip when the run began, if the remote had the branch.
    pub continued_from: Option<Oid>,
}

impl Source {
    /// The commit at which the run begins.
    pub(crate) fn start(&self) -> Option<&Oid> {
        self.continued_from.as_ref().or(self.base_commit.as_ref())
    }
}

/// Whose objects the run's repository borrows.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lender {
    Mirror(Mirror),
    /// The git directory of a folder that is worked on in place, which is the remote too.
    Folder(PathBuf),
}

impl Lender {
    pub(crate) fn git_dir(&self) -> &Path {
        match self {
            Self::Mirror(mirror) => &mirror.dir,
            Self::Folder(dir) => dir,
        }
    }
}

/// What is fixed when the run begins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) source: Source,
    pub(crate) lender: Lender,
    pub(crate) format: Format,
    pub(crate) default_branch: Option<BranchName>,
    pub(crate) identity: Identity,
    pub(crate) depth: Option<u32>,
    /// Empty unless the run is in place.
    pub(crate) cover: Cover,
    /// Where this repository stands in its parent, if it is a submodule.
    pub(crate) place: Option<Place>,
}

/// What changes as the run goes on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// A resumed project's `HEAD`, if that holds nothing that needs delivering.
    pub(crate) idle_head: Option<Oid>,
    /// The tips of the branches and stashes that earlier runs left in the project.
    pub(crate) inherited: BTreeSet<Oid>,
    /// A resumed project could not take in the remote's commits.
    pub(crate) behind: bool,
    pub(crate) branches: BTreeMap<BranchName, Pushes>,
    /// The newest of the project's commits that the run's branch is known to have received.
    pub(crate) delivered: Option<Oid>,
    /// The last rescue commit's tree and parents, and its date, so that a repeat gives the same id.
    pub(crate) stamp: Option<(String, i64)>,
    /// What was cut from the agent's own commits. A later rescue no longer sees those.
    pub(crate) cut: BTreeSet<Withheld>,
    /// Why the last rescue found that no LFS content can be uploaded.
    pub(crate) lfs_obstacle: Option<Reason>,
    pub(crate) rescue: Option<Rescue>,
    /// What the checkout or resume left undone.
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
}

/// This run's pushes to one branch.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pushes {
    /// Every tip that was sent, whether or not an answer came.
    pub(crate) sent: BTreeSet<Oid>,
    /// The newest tip that someone else put there. No push may drop it.
    pub(crate) floor: Option<Oid>,
}

#[derive(Serialize, Deserialize)]
struct Ledger<S, P> {
    version: u32,
    setup: S,
    progress: P,
}

/// A ledger that is safely on disk, but not yet in force.
pub(crate) struct Draft(PathBuf);

impl Draft {
    pub(crate) fn write(dir: &Path, setup: &Setup, progress: &Progress) -> Result<Self> {
        let path = dir.join(FILE).with_added_extension("new");
        let write = || {
            let mut file = File::create(&path)?;
            file.write_all(&serde_json::to_vec(&Ledger { version: VERSION, setup, progress })?)?;
            file.sync_data()
        };
        write().at(&path)?;
        Ok(Self(path))
    }

    pub(crate) fn publish(self) -> Result<()> {
        fs::rename(&self.0, self.0.with_file_name(FILE)).at(&self.0)
    }
}

pub(crate) fn save(dir: &Path, setup: &Setup, progress: &Progress) -> Result<()> {
    Draft::write(dir, setup, progress)?.publish()?;
    File::open(dir).and_then(|dir| dir.sync_all()).at(dir)
}

pub(crate) fn exists(dir: &Path) -> Result<bool> {
    dir.join(FILE).try_exists().at(dir)
}

pub(crate) fn load(dir: &Path) -> Result<(Setup, Progress)> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let path = dir.join(FILE);
    let json = fs::read(&path).at(&path)?;
    let damaged = |source| Error::Damaged { path: path.clone(), source };
    let Header { version } = serde_json::from_slice(&json).map_err(damaged)?;
    if version > VERSION {
        return Err(Error::NewerFormat { path, version });
    }
    let Ledger { setup, progress, .. } = serde_json::from_slice(&json).map_err(damaged)?;
    Ok((setup, progress))
}
