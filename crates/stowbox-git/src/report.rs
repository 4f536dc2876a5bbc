//! What a rescue found and a push delivered. All text is masked and safe to print.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{BranchName, Oid};

/// The work that a rescue gathered, ready for [`RunRepo::push`](crate::RunRepo::push).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rescue {
    /// The commit for the run's branch, or `None` for no changes.
    pub commit: Option<Oid>,
    /// Other work that the remote lacks: the agent's branches, tags and stashes.
    pub side_branches: Vec<Branch>,
    /// Why the work must be offered as a draft.
    pub unfinished: Option<Unfinished>,
    /// What stays in the workspace.
    pub withheld: Vec<Withheld>,
    /// Repositories inside the project whose files were committed as plain files.
    pub flattened: Vec<String>,
    /// The difference between the base and `commit`.
    pub size: ChangeSize,
    /// Even after a successful push, the workspace holds work that the remote lacks.
    pub work_remains: bool,
    /// Why the workspace's own branch could not be moved to the work. The work is safe even so.
    pub branch_not_updated: Option<String>,
    /// The base's tip, against which `size` was measured.
    #[serde(default)]
    pub base: Option<Oid>,
    /// What runs the project's hooks, such as `husky`, if the rescue committed without them.
    #[serde(default)]
    pub skipped_hooks: Option<String>,
    /// Other people's commits, which the run's key does not sign.
    #[serde(default)]
    pub unsigned: Vec<Oid>,
    /// The work is on a detached `HEAD` that lacks commits of the run's branch, so it is among the
    /// side branches.
    #[serde(default)]
    pub is_detached: bool,
}

impl Rescue {
    /// Returns whether there is anything to push.
    pub fn has_commits(&self) -> bool {
        self.commit.is_some() || !self.side_branches.is_empty()
    }
}

/// A branch and its commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Branch {
    /// The name on the remote.
    #[schema(value_type = String)]
    pub name: BranchName,
    /// The tip.
    #[schema(value_type = String)]
    pub commit: Oid,
}

/// The size of a change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ChangeSize {
    /// Files added, changed or removed.
    pub files: u64,
    /// Lines added.
    pub insertions: u64,
    /// Lines removed.
    pub deletions: u64,
}

/// Why work is not ready to merge. It displays as a clause.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unfinished {
    /// The run ended during this operation: a merge, rebase, cherry-pick or revert.
    Operation(String),
    /// These files hold conflict markers.
    Conflicts(Vec<String>),
    /// The project's history was unusable, so its files went onto the last push or the base.
    HistoryUnusable,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operation(name) => write!(f, "the run ended in the middle of a {name}"),
            Self::Conflicts(paths) => write!(f, "conflict markers remain in {}", paths.join(", ")),
            Self::HistoryUnusable => f.write_str(
                "the workspace's git history was unusable, so only its files were saved",
            ),
        }
    }
}

/// A path that was not pushed. It displays as `PATH: REASON`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Withheld {
    /// The file or folder, from the project's root.
    pub path: String,
    /// Why the path was not pushed.
    pub reason: Reason,
    /// For a secret, its line and its kind. It never holds the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

impl Withheld {
    pub(crate) fn new(path: impl Into<String>, reason: Reason) -> Self {
        Self { path: path.into(), reason, detail: None }
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)?;
        self.detail.iter().try_for_each(|detail| write!(f, " ({detail})"))?;
        if matches!(self.reason, Reason::SuspectedSecret | Reason::Filter) {
            write!(f, "; if it is safe to publish, pass --allow-secrets-in {}", self.path)?;
        }
        Ok(())
    }
}

/// Why a path was not pushed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Reason {
    Secret,
    SuspectedSecret,
    Injected,
    TooLarge,
    OutsideOnly,
    CiDefinition,
    Lfs,
    LfsMissing,
    LfsRefused,
    NoGitLfs,
    Submodule,
    SubmoduleWork,
    UnsafeGitmodules,
    NestedHistory,
    Worktree,
    WorktreeGone,
    Byproduct,
    Rewritten,
    UncertainAuthor,
    UncertainChange,
    Destroyed,
    Clone,
    Installed,
    EditedPackages,
    Cache,
    Filter,
    Unreadable,
    Emptied,
}

impl Reason {
    /// Returns whether this is the agent's work, and not something that can be made again.
    pub fn is_work(self) -> bool {
        !matches!(self, Self::Injected | Self::Installed | Self::Byproduct | Self::Rewritten)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Secret => "holds a secret's value",
            Self::SuspectedSecret => "seems to hold a secret",
            Self::Injected => "holds configuration that stowbox injected",
            Self::TooLarge => "is over the size limit",
            Self::OutsideOnly => "is outside the paths that --only allows",
            Self::CiDefinition => "is a CI definition, which needs --allow-ci-changes",
            Self::Lfs => "belongs in Git LFS, but was committed without it",
            Self::LfsMissing => "points to Git LFS content that was not uploaded",
            Self::LfsRefused => "is a Git LFS file, and the remote has no LFS server that takes it",
            Self::NoGitLfs => "is a Git LFS file, and git-lfs is not installed",
            Self::Submodule => "is a submodule at a commit that its remote is not known to have",
            Self::SubmoduleWork => "is a submodule with changes, which stay in the workspace",
            Self::UnsafeGitmodules => "gives a submodule a name, path or URL that git refuses",
            Self::NestedHistory => "is the history of a repository inside the project",
            Self::Worktree => "is another working tree, which git cannot read",
            Self::WorktreeGone => "is a working tree out of reach, so only its commits were saved",
            Self::Byproduct => "was written by setup or the check, and not by the job",
            Self::Rewritten => "was also written by setup or the check; the job's version counts",
            Self::UncertainAuthor => {
                "changed while both setup or the check and something else could write"
            }
            Self::UncertainChange => {
                "is in the branch, but for what was written to it during setup or the check"
            }
            Self::Destroyed => {
                "was undone by setup or the check; the checkpoint before that has it"
            }
            Self::Clone => "is another clone of the project, with work of its own",
            Self::EditedPackages => "holds installed packages, and files written there later",
            Self::Cache => "seems to be a tool's cache",
            Self::Filter => "has a git filter, and is not known to have passed through it",
            Self::Installed => "holds installed packages or compiled Python",
            Self::Unreadable => "cannot be read or stored by git",
            Self::Emptied => "every file was deleted",
        })
    }
}

/// The branches that the remote listed after a push.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// Where the run's work is, for the pull request. `None` means no changes.
    pub head: Option<Branch>,
    /// Why `head` is a side branch and not the run's own.
    pub diverted: Option<Diverted>,
    /// The other branches.
    pub side_branches: Vec<Branch>,
    /// The commits that the run has taken off its branch.
    #[serde(default)]
    pub replaced: Vec<Dropped>,
    /// The work's commits that were left out, since someone else had taken them off the branch.
    #[serde(default)]
    pub removed: Option<Dropped>,
    /// The merges and reverts that stowbox has added in this run, each with its subject.
    #[serde(default)]
    pub added: Vec<(Oid, String)>,
}

/// Commits that have left a history, with no copy in their place. It displays as a noun phrase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    /// How many, at least one.
    pub count: usize,
    /// The tip that had them.
    pub tip: Oid,
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.count == 1 { "" } else { "s" };
        write!(f, "{} commit{plural} (see `git log {}`)", self.count, self.tip.short())
    }
}

/// What a base has that the run's branch lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BaseDrift {
    /// How many commits.
    pub commits: u64,
    /// The paths at which a merge would conflict. A git older than 2.38 cannot tell, and gives none.
    pub conflicts: Vec<String>,
}

/// Why work could not go on the run's branch. It displays as a clause.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Diverted {
    /// Commits on the branch that the work does not build on conflict with it.
    #[serde(alias = "rewound")]
    Conflict,
}

impl fmt::Display for Diverted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Conflict => "it conflicts with other commits on the run's branch",
        })
    }
}
