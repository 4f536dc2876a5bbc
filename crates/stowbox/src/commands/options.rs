//! The options that `run` and `create` share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use stowbox_engine::{
    Allowance, BranchName, Error, ForgeKind, Mount, RepoPath, Result, RunRequest, Variables,
    WorkspaceName, parse_duration,
};

#[derive(Args)]
pub(crate) struct SandboxOptions {
    /// Clone this repository
    #[arg(long, value_name = "URL|PATH", conflicts_with = "dir", help_heading = "Repository")]
    repo: Option<String>,
    /// Start from this branch, tag or commit [default: the remote's default branch]
    #[arg(long, value_name = "REF", help_heading = "Repository")]
    base: Option<String>,
    /// Name the branch, the commit and the pull request
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Repository")]
    task: Option<String>,
    /// Work on this branch, continuing it if it exists [default: stowbox/SLUG-XXXX]
    #[arg(long, value_name = "NAME", help_heading = "Repository")]
    branch: Option<BranchName>,
    /// Let only these paths reach the branch
    #[arg(long, value_name = "PATH", value_parser = RepoPath::new, help_heading = "Repository")]
    only: Vec<RepoPath>,
    /// Commit, but push nothing
    #[arg(long, help_heading = "Repository")]
    no_push: bool,
    /// Push, but open no pull request
    #[arg(long, help_heading = "Repository")]
    no_pr: bool,
    /// Open the pull request as a draft
    #[arg(long, help_heading = "Repository")]
    draft: bool,
    /// Say which forge a self-hosted remote is: github, gitlab or gitea
    #[arg(long, value_name = "KIND", help_heading = "Repository")]
    forge: Option<ForgeKind>,

    /// Use or make this workspace
    #[arg(short, long, value_name = "NAME", help_heading = "Workspace")]
    workspace: Option<WorkspaceName>,
    /// Delete the unnamed workspace as soon as its work is delivered
    #[arg(long, conflicts_with = "workspace", help_heading = "Workspace")]
    rm: bool,
    /// Work in place in this host folder, with no rescue commit and no push
    #[arg(long, value_name = "PATH", help_heading = "Workspace")]
    dir: Option<PathBuf>,
    /// Start in this subfolder of the project
    #[arg(long, value_name = "REL", help_heading = "Workspace")]
    workdir: Option<PathBuf>,
    /// Use this host folder as HOME
    #[arg(long, value_name = "PATH", help_heading = "Workspace")]
    home: Option<PathBuf>,

    /// Let the sandbox reach HOST[:PORT], *.DOMAIN, every `public` address, or the `registries` of its setup
    #[arg(long, value_name = "HOST", help_heading = "Sandbox")]
    allow: Vec<Allowance>,
    /// Set a variable, or pass on one of your own
    #[arg(short, long, value_name = "K=V|K", help_heading = "Sandbox")]
    env: Vec<String>,
    /// Show a host file or folder inside, read-only unless `:rw` follows
    #[arg(long, value_name = "SRC:DST[:rw]", help_heading = "Sandbox")]
    mount: Vec<Mount>,
    /// End the sandbox after this long, saving its work [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Sandbox")]
    timeout: Option<Duration>,
}

impl SandboxOptions {
    /// Lays the options that were given over `request`.
    pub(crate) fn apply(
        self,
        mut request: RunRequest,
        variables: &Variables,
    ) -> Result<RunRequest> {
        request.env.extend(read_variables(self.env, variables)?);
        self.allow.into_iter().for_each(|allowance| request.admit(allowance));
        request.mounts.extend(self.mount);
        Ok(RunRequest {
            repo: self.repo.or(request.repo.filter(|_| self.dir.is_none())),
            base: self.base.or(request.base),
            task: self.task.or(request.task),
            branch: self.branch.or(request.branch),
            only: if self.only.is_empty() { request.only } else { self.only },
            no_push: self.no_push || request.no_push,
            no_pr: self.no_pr || request.no_pr,
            draft: self.draft || request.draft,
            forge: self.forge.or(request.forge),
            workspace: self.workspace.or(request.workspace),
            rm: self.rm,
            dir: self.dir.or(request.dir),
            workdir: self.workdir.or(request.workdir),
            home: self.home.or(request.home),
            timeout: self.timeout.unwrap_or(request.timeout),
            ..request
        })
    }
}

/// Reads the values of `--env`: `K=V` as it stands, and `K` from the caller's environment.
pub(crate) fn read_variables(
    given: Vec<String>,
    own: &Variables,
) -> Result<BTreeMap<String, String>> {
    let read = |text: String| match (text.split_once('='), own.0.get(&text)) {
        (Some((name, value)), _) => Ok((name.to_owned(), value.to_owned())),
        (None, Some(value)) => Ok((text, value.clone())),
        (None, None) => {
            Err(Error::invalid(format_args!("--env {text}: your environment has no such variable"))
                .with_hint(format_args!("Export it, or give its value: `--env {text}=VALUE`.")))
        }
    };
    given.into_iter().map(read).collect()
}
