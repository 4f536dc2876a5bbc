//! The options that `run` and `create` share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use stowbox_engine::settings::read_env_file;
use stowbox_engine::{
    AllowRule, BranchName, Error, ForgeKind, Mount, Publish, RepoPath, Result, RunOptions, User,
    Variables, WorkspaceName, parse_duration,
};

use super::limit_options::LimitOptions;
use crate::context::Context;

#[derive(Args)]
pub(crate) struct SandboxOptions {
    /// Clone this repository
    #[arg(long, value_name = "URL|PATH", conflicts_with = "dir", help_heading = "Repository")]
    repo: Option<String>,
    /// Start from this branch, tag or commit [default: the remote's default branch]
    #[arg(long, value_name = "REF", help_heading = "Repository")]
    base: Option<String>,
    /// Name a command's branch, commit and pull request
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Repository")]
    task: Option<String>,
    /// Work on this branch, continuing it if it exists [default: stowbox/run-ID for an agent, else stowbox/SLUG-XXXX]
    #[arg(long, value_name = "NAME", help_heading = "Repository")]
    branch: Option<BranchName>,
    /// Let only these paths reach the branch
    #[arg(long, value_name = "PATH", value_parser = RepoPath::new, help_heading = "Repository")]
    only: Vec<RepoPath>,
    /// Let changes to CI definitions reach the remote, where they run with its secrets
    #[arg(long, help_heading = "Repository")]
    allow_ci_changes: bool,
    /// Let this file or folder reach the remote although it seems to hold a key, as a test's does
    #[arg(long, value_name = "PATH", value_parser = RepoPath::new, help_heading = "Repository")]
    allow_secrets_in: Vec<RepoPath>,
    /// Let --branch name the remote's default branch, and so push straight to it
    #[arg(long, help_heading = "Repository")]
    allow_default_branch: bool,
    /// Give the project only this many commits of history
    #[arg(long, value_name = "N", help_heading = "Repository")]
    depth: Option<NonZeroU32>,
    /// Commit, but push nothing
    #[arg(long, help_heading = "Repository")]
    no_push: bool,
    /// Push, but open no pull request
    #[arg(long, help_heading = "Repository")]
    no_pr: bool,
    /// Open the pull request as a draft
    #[arg(long, help_heading = "Repository")]
    draft: bool,
    /// Name this person in each commit's Co-authored-by, or `none` [default: your git identity]
    #[arg(long, value_name = "NAME <EMAIL>", help_heading = "Repository")]
    co_author: Option<String>,
    /// Push, although the run that is continued had --no-push
    #[arg(long, conflicts_with = "no_push", help_heading = "Repository")]
    push: bool,
    /// Open a pull request, although that run had --no-pr
    #[arg(long, conflicts_with = "no_pr", help_heading = "Repository")]
    pr: bool,
    /// Mark the pull request as ready, although that run had --draft
    #[arg(long, alias = "ready", conflicts_with = "draft", help_heading = "Repository")]
    no_draft: bool,
    /// Say which forge a self-hosted remote is: github, gitlab or gitea
    #[arg(long, value_name = "KIND", help_heading = "Repository")]
    forge: Option<ForgeKind>,
    /// Push to your fork, which is made if need be, and open the pull request from there
    #[arg(long, help_heading = "Repository")]
    via_fork: bool,

    /// Use or make this workspace
    #[arg(short, long, value_name = "NAME", help_heading = "Workspace")]
    workspace: Option<WorkspaceName>,
    /// Delete the unnamed workspace as soon as its work is delivered
    #[arg(long, conflicts_with = "workspace", help_heading = "Workspace")]
    rm: bool,
    /// Work in place in this host folder, with no rescue commit and no push
    #[arg(long, value_name = "PATH", help_heading = "Workspace")]
    dir: Option<PathBuf>,
    /// Upload what git ignores in that folder too, such as a `.env`
    #[arg(long, help_heading = "Workspace")]
    upload_ignored: bool,
    /// Start in this subfolder of the project
    #[arg(long, value_name = "REL", help_heading = "Workspace")]
    workdir: Option<PathBuf>,
    /// Use this host folder as HOME
    #[arg(long, value_name = "PATH", help_heading = "Workspace")]
    home: Option<PathBuf>,

    /// Run on this image: a name, a reference, an archive or `devcontainer` [default: host]
    #[arg(long, value_name = "REF", help_heading = "Sandbox")]
    image: Option<String>,
    /// Let the sandbox reach HOST[:PORT], *.DOMAIN, every `public` address, or the `registries` of its setup
    #[arg(long, value_name = "HOST", value_parser = validated::<AllowRule>, help_heading = "Sandbox")]
    allow: Vec<String>,
    /// Open a port inside on this machine's loopback; HOSTPORT 0 picks a free one
    #[arg(short, long, value_name = "[HOSTPORT:]PORT", value_parser = validated::<Publish>, help_heading = "Sandbox")]
    publish: Vec<String>,
    /// Set a variable, or pass on one of your own
    #[arg(short, long, value_name = "K=V|K", help_heading = "Sandbox")]
    env: Vec<String>,
    /// Set the variables of this file, which never expands your own
    #[arg(long, value_name = "FILE", help_heading = "Sandbox")]
    env_file: Vec<PathBuf>,
    /// Give the sandbox this stored secret
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    secret: Vec<String>,
    /// Show a host file or folder, or the project of @WORKSPACE, read-only unless `:rw` follows
    #[arg(long, value_name = "SRC:DST[:rw]", value_parser = validated::<Mount>, help_heading = "Sandbox")]
    mount: Vec<String>,
    /// Run commands as `user`, or as `root` with no more power over the host [default: user]
    #[arg(short, long, value_name = "NAME", help_heading = "Sandbox")]
    user: Option<User>,
    /// Take the settings of this stored project [default: the `name` in the settings]
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    project: Option<String>,
    /// Note this in the record
    #[arg(long, value_name = "K=V", value_parser = parse_label, help_heading = "Sandbox")]
    label: Vec<(String, String)>,
    /// End the sandbox after this long, saving its work [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Sandbox")]
    timeout: Option<Duration>,
    #[command(flatten)]
    limits: LimitOptions,
}

impl SandboxOptions {
    pub(crate) fn into_options(self, context: &Context) -> Result<RunOptions> {
        let mut env = BTreeMap::new();
        for path in &self.env_file {
            env.extend(read_env_file(context.local_engine()?.host().open_file(path)?, path)?);
        }
        env.extend(read_variables("--env", self.env, &context.variables)?);
        Ok(RunOptions {
            repo: self.repo,
            base: self.base,
            task: self.task,
            branch: self.branch,
            only: self.only,
            allow_ci_changes: self.allow_ci_changes,
            allow_secrets_in: self.allow_secrets_in,
            allow_default_branch: self.allow_default_branch,
            depth: self.depth,
            no_push: self.no_push,
            no_pr: self.no_pr,
            draft: self.draft,
            co_author: self.co_author,
            push: self.push,
            pr: self.pr,
            no_draft: self.no_draft,
            forge: self.forge,
            via_fork: self.via_fork,
            project: self.project,
            labels: self.label.into_iter().collect(),
            workspace: self.workspace,
            rm: self.rm,
            dir: self.dir,
            upload_ignored: self.upload_ignored,
            workdir: self.workdir,
            home: self.home,
            image: self.image,
            allow: self.allow,
            env,
            secrets: self.secret,
            mounts: self.mount,
            publish: self.publish,
            user: self.user,
            timeout: self.timeout,
            ..self.limits.into_options()
        })
    }
}

/// Checks that `text` parses as a `T`, and returns it unchanged.
fn validated<T: FromStr<Err: Display>>(text: &str) -> Result<String, String> {
    text.parse::<T>().map(|_| text.to_owned()).map_err(|error| error.to_string())
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no `=`")
}

/// Reads the values of a flag such as `--env`: `K=V` as it stands, and `K` from the caller's environment.
pub(crate) fn read_variables(
    flag: &str,
    given: Vec<String>,
    own: &Variables,
) -> Result<BTreeMap<String, String>> {
    let read = |text: String| match (text.split_once('='), own.0.get(&text)) {
        (Some((name, value)), _) => Ok((name.to_owned(), value.to_owned())),
        (None, Some(value)) => Ok((text, value.clone())),
        (None, None) => Err(Error::invalid(format_args!(
            "{flag} {text}: your environment has no such variable"
        ))
        .with_hint(format_args!("Export it, or give its value: `{flag} {text}=VALUE`."))),
    };
    given.into_iter().map(read).collect()
}
