//! The repository of a run, and how its work is delivered.

use std::num::NonZeroU32;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;
use stowbox_git::forge::ForgeKind;
use stowbox_git::{BranchName, CommitRules, Identity, Remote, RepoPath};

use super::commits::CommitSpec;
use super::rules::{REPO_OR_DIR, refuse_first};
use crate::error::Result;

/// What a run clones, commits and pushes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GitSpec {
    /// The repository to clone: a URL or a path.
    pub repo: Option<String>,
    /// The branch, tag or commit to start from.
    pub base: Option<String>,
    /// The base that a settings file or a stored project names, if one does.
    pub base_in_file: Option<String>,
    /// How many commits of history the project gets.
    pub depth: Option<NonZeroU32>,
    /// The branch for the work.
    pub branch: Option<BranchName>,
    /// If not empty, only these paths reach the branch.
    pub only: Vec<RepoPath>,
    /// Changes to CI definitions may reach the remote.
    pub allow_ci_changes: bool,
    /// These paths may reach the remote although they look as if they held a secret.
    pub allow_secrets_in: Vec<RepoPath>,
    /// `branch` may be the remote's default branch.
    pub allow_default_branch: bool,
    /// The other hosts from which submodules are fetched with the user's credentials.
    pub submodule_hosts: Vec<HostRule>,
    /// Commit, but push nothing.
    pub no_push: bool,
    /// Push nothing, write nothing to the forge, and undo the job's edits. It implies `no_push`.
    pub read_only: bool,
    /// Push, but open no pull request.
    pub no_pr: bool,
    /// Open the pull request as a draft.
    pub draft: bool,
    /// The `[pr]` settings.
    pub pr: PullRequestSettings,
    /// The kind of forge, where the host's name does not tell.
    pub forge: Option<ForgeKind>,
    /// The forge's site, where the repository's address does not tell.
    pub forge_url: Option<Remote>,
    /// Push to the user's fork, and open the pull request from there.
    pub via_fork: bool,
    /// `forge` is a setting that was made for no particular repository, so it names no host.
    pub is_forge_unbound: bool,
    /// The name in commits, unless the workspace's own git configuration has one.
    #[serde(rename = "git_name")]
    pub author_name: Option<String>,
    /// The address in commits, likewise.
    #[serde(rename = "git_email")]
    pub author_email: Option<String>,
    /// The trailers and the signature of commits.
    pub commits: CommitSpec,
}

/// Who and what goes with a pull request.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PullRequestSettings {
    /// The labels that it is opened with.
    pub labels: Vec<String>,
    /// The users and teams that are asked for a review when it is opened.
    pub reviewers: Vec<String>,
    /// The accounts whose comments reach the agent although they cannot push.
    pub trusted: Vec<String>,
}

impl GitSpec {
    /// Returns the name and the address in commits.
    pub fn author(&self) -> (&str, &str) {
        let name = self.author_name.as_deref().unwrap_or("stowbox");
        (name, self.author_email.as_deref().unwrap_or("agent@stowbox.invalid"))
    }

    /// Returns the author of the run's commits.
    pub fn identity(&self) -> Result<Identity> {
        let (name, email) = self.author();
        Ok(Identity::new(name, email)?)
    }

    /// Returns what the commits of a run that began at `start` must carry.
    pub fn commit_rules(&self, start: Timestamp) -> Result<CommitRules> {
        let (author, commits) = (self.identity()?, &self.commits);
        // No forge knows stowbox's own address, so a signature under it would never be verified.
        let user = commits.user.as_ref().filter(|_| self.author_email.is_none());
        Ok(CommitRules {
            committer: user.unwrap_or(&author).clone(),
            author,
            co_author: commits.co_author()?,
            signoff: commits.signoff,
            signing_key: commits.signing_key.clone(),
            started_at: start.as_second(),
        })
    }

    pub(super) fn validate(&self, has_dir: bool) -> Result<()> {
        self.commits.co_author()?;
        let has_git = self.repo.is_some() || has_dir;
        refuse_first(&[
            (self.depth.is_some() && !has_git, "--depth needs --repo"),
            (self.repo.is_some() && has_dir, REPO_OR_DIR),
            (self.base.is_some() && self.repo.is_none(), "--base needs --repo"),
            (
                self.read_only && has_dir,
                "--read-only would let the job edit --dir: use --repo or --mount",
            ),
            (self.via_fork && self.repo.is_none(), "--via-fork needs --repo"),
            (self.via_fork && self.allow_default_branch, "--via-fork needs a branch of its own"),
            (self.branch.is_some() && !has_git, "--branch needs --repo or --dir"),
            (!self.only.is_empty() && !has_git, "--only needs --repo or --dir"),
        ])
    }
}
