//! The state file of a run's repository, which other processes reopen. It is saved before each
//! effect that it records.
//!
//! The file is first written once the project is on the run's branch. Until then, nothing in the
//! project is this run's work.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::mirror::Mirror;
use crate::names::Format;
use crate::refs::Refs;
use crate::{
    BaseDrift, BranchHistory, BranchName, Error, Identity, Oid, OtherThreads, Reason, Remote,
    Rescue, Result, Withheld,
};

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

/// The repository whose objects the run's repository borrows, as a git alternate.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Alternate {
    Mirror(Mirror),
    /// The git directory of an in-place run's folder, which is also the remote.
    Folder(PathBuf),
}

impl Alternate {
    pub(crate) fn git_dir(&self) -> &Path {
        match self {
            Self::Mirror(mirror) => &mirror.dir,
            Self::Folder(dir) => dir,
        }
    }
}

/// A bind mount of a file or a folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path inside the sandbox. A path in the project already exists.
    pub target: PathBuf,
    /// Whether the sandbox may write there.
    pub writable: bool,
}

/// The private git directory that is mounted over the user's `.git`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct PrivateGitDir {
    pub(crate) mounts: Vec<Mount>,
    /// The private git directory's path inside.
    pub(crate) git_dir: PathBuf,
}

impl PrivateGitDir {
    /// Returns the private git directory's path inside, if the run is in-place.
    pub(crate) fn git_dir(&self) -> Option<&Path> {
        Some(self.git_dir.as_path()).filter(|_| !self.mounts.is_empty())
    }
}

/// A submodule's entry in its parent's `.gitmodules`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SubmoduleEntry {
    /// The submodule's name, which is safe as a path beneath `.git/modules`.
    pub(crate) name: String,
    pub(crate) path: String,
    /// The address as `.gitmodules` has it, with a relative one resolved.
    pub(crate) url: String,
    /// The submodule is fetched without the user's credentials.
    #[serde(default, rename = "is_foreign")]
    pub(crate) is_untrusted: bool,
}

/// The settings of a run's repository, fixed when the run begins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RepoSpec {
    pub(crate) source: Source,
    #[serde(rename = "lender")]
    pub(crate) alternate: Alternate,
    pub(crate) format: Format,
    pub(crate) default_branch: Option<BranchName>,
    pub(crate) identity: Identity,
    pub(crate) depth: Option<u32>,
    /// Empty unless the run is in-place.
    #[serde(rename = "cover")]
    pub(crate) private_git_dir: PrivateGitDir,
    /// This repository's entry in its parent, if it is a submodule.
    #[serde(rename = "place")]
    pub(crate) submodule: Option<SubmoduleEntry>,
    /// The fork that has the run's branches, in place of the remote.
    #[serde(default)]
    pub(crate) fork: Option<Remote>,
}

/// The state that changes during the run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// A resumed project's `HEAD`, if that holds nothing that needs delivering.
    #[serde(rename = "idle_head")]
    pub(crate) pushed_head: Option<Oid>,
    /// The tips of the branches and stashes that earlier runs left in the project.
    pub(crate) inherited: BTreeSet<Oid>,
    #[serde(default)]
    pub(crate) history: BranchHistory,
    /// The branch's tip, if the base had merged it when the run began.
    #[serde(default)]
    pub(crate) merged_tip: Option<Oid>,
    /// The branch's tip after the last push of a rescue.
    #[serde(default)]
    pub(crate) last_delivery: Option<Oid>,
    /// The tips of the run's branch that its pushes have replaced.
    #[serde(default)]
    pub(crate) replaced: BTreeSet<Oid>,
    /// The base's drift from a resumed project that differs from the branch, as after a rewind.
    #[serde(skip)]
    pub(crate) project_drift: Option<BaseDrift>,
    /// The base had merged the branch when the run began, whether or not the remote still had it.
    #[serde(skip)]
    pub(crate) was_merged: bool,
    #[serde(skip)]
    pub(crate) hidden: Option<Hidden>,
    #[serde(skip)]
    pub(crate) other_threads: OtherThreads,
    pub(crate) branches: BTreeMap<BranchName, Pushes>,
    /// The newest of the project's commits that the run's branch is known to have received.
    pub(crate) delivered: Option<Oid>,
    /// The last rescue commit's tree and parents, and its date, so that a repeat gives the same id.
    #[serde(rename = "stamp")]
    pub(crate) commit_date: Option<(String, i64)>,
    /// What was removed from the agent's own commits. A later rescue no longer sees those commits.
    #[serde(rename = "cut")]
    pub(crate) removed: BTreeSet<Withheld>,
    /// Why the last rescue found that no LFS content can be uploaded.
    #[serde(rename = "lfs_obstacle")]
    pub(crate) lfs_upload_failure: Option<Reason>,
    pub(crate) rescue: Option<Rescue>,
    /// What the checkout or resume left undone.
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
}

impl Progress {
    /// Returns the tip of `branch`, which is the run's, as the sandbox sees it.
    pub(crate) fn shown_tip<'a>(&'a self, branch: &BranchName, refs: &'a Refs) -> Option<&'a Oid> {
        let tip = refs.branch(branch)?;
        Some(self.hidden.as_ref().filter(|it| it.tip == *tip).map_or(tip, |it| &it.shown))
    }
}

/// This run's pushes to one branch.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Pushes {
    /// Every tip that was sent, whether or not the remote answered.
    pub(crate) sent: BTreeSet<Oid>,
}

/// Commits on the run's branch that the work is going to replace. The gateway hides them, so that
/// the agent can push without force, and does not pull them back.
#[derive(Debug, Clone)]
pub(crate) struct Hidden {
    pub(crate) tip: Oid,
    /// What the sandbox sees while the branch is at `tip`.
    pub(crate) shown: Oid,
}

#[derive(Serialize, Deserialize)]
struct StateFile<S, P> {
    version: u32,
    #[serde(rename = "setup")]
    spec: S,
    progress: P,
}

/// A state file that is synced to disk, but not yet renamed into place.
pub(crate) struct PendingState(PathBuf);

impl PendingState {
    pub(crate) fn write(dir: &Path, spec: &RepoSpec, progress: &Progress) -> Result<Self> {
        let path = dir.join(FILE).with_added_extension("new");
        let write = || {
            let mut file = File::create(&path)?;
            file.write_all(&serde_json::to_vec(&StateFile { version: VERSION, spec, progress })?)?;
            file.sync_data()
        };
        write().at(&path)?;
        Ok(Self(path))
    }

    pub(crate) fn publish(self) -> Result<()> {
        fs::rename(&self.0, self.0.with_file_name(FILE)).at(&self.0)
    }
}

pub(crate) fn save(dir: &Path, spec: &RepoSpec, progress: &Progress) -> Result<()> {
    PendingState::write(dir, spec, progress)?.publish()?;
    File::open(dir).and_then(|dir| dir.sync_all()).at(dir)
}

pub(crate) fn exists(dir: &Path) -> Result<bool> {
    dir.join(FILE).try_exists().at(dir)
}

pub(crate) fn load(dir: &Path) -> Result<(RepoSpec, Progress)> {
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
    let StateFile { spec, progress, .. } = serde_json::from_slice(&json).map_err(damaged)?;
    Ok((spec, progress))
}
