//! The options of a run as a caller gives them, and how they override the settings.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_git::forge::ForgeKind;
use stowbox_git::{BranchName, RepoPath};

use super::git::GitSpec;
use super::job::{JobSpec, Resume};
use super::process::User;
use super::rules::REPO_OR_DIR;
use super::run::RunRequest;
use super::sandbox::SandboxSpec;
use super::upload::Upload;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::limits::size::Size;
use crate::names::WorkspaceName;

/// The flags of `run` and `create`. What is left out comes from the project and the settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunOptions {
    /// What the agent is to do, which is not published. With a command, it names the branch, the
    /// commit and the pull request.
    pub task: Option<String>,
    /// The program to run and its arguments, in place of an agent.
    pub command: Vec<String>,
    /// The agent.
    pub agent: Option<AgentKind>,
    /// Its model.
    pub model: Option<String>,
    /// The conversation to continue: its hash, its id or `latest`.
    pub resume: Option<String>,
    /// The ended run to take up, with its workspace, branch and conversation; or a pull request's URL.
    #[serde(rename = "continue")]
    pub continues: Option<String>,
    /// Host files and folders to show in `/inbox/attachments`.
    #[schema(value_type = Vec<String>)]
    pub attach: Vec<PathBuf>,
    /// Files to show there, sent with the request.
    pub attachments: Vec<Upload>,
    /// A shell command that must pass when the job has ended. An empty one turns the project's off.
    pub check: Option<String>,
    /// How many more turns the agent gets to pass it.
    pub check_retries: Option<u32>,
    /// Answer, plan or review: nothing is pushed or posted, and edits to the project are undone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// The most tokens that may be spent.
    pub max_tokens: Option<u64>,

    /// The repository to clone.
    pub repo: Option<String>,
    /// The branch, tag or commit to start from.
    pub base: Option<String>,
    /// How many commits of history the project gets.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub depth: Option<NonZeroU32>,
    /// The branch for the work. One that exists is continued.
    #[schema(value_type = Option<String>)]
    pub branch: Option<BranchName>,
    /// Only these paths reach the branch.
    #[schema(value_type = Vec<String>)]
    pub only: Vec<RepoPath>,
    /// Changes to CI definitions may reach the remote.
    pub allow_ci_changes: bool,
    /// These paths may reach the remote although they look as if they held a secret.
    #[schema(value_type = Vec<String>)]
    pub allow_secrets_in: Vec<RepoPath>,
    /// `branch` may be the remote's default branch.
    pub allow_default_branch: bool,
    /// Commit, but push nothing.
    pub no_push: bool,
    /// Push, but open no pull request.
    pub no_pr: bool,
    /// Open the pull request as a draft.
    pub draft: bool,
    /// The person who asked, as `NAME <EMAIL>`, for `Co-authored-by` in each commit; or `none`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub co_author: Option<String>,
    /// Push, although the run that is continued had `no_push`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub push: bool,
    /// Open a pull request, although that run had `no_pr`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pr: bool,
    /// Mark the pull request as ready, although that run had `draft`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_draft: bool,
    /// The kind of forge, where the host's name does not tell.
    pub forge: Option<ForgeKind>,
    /// Push to the fork of the token's user, and open the pull request from there.
    pub via_fork: bool,

    /// The project.
    pub project: Option<String>,
    /// Take only the store, the limits and the image from the settings: no repository, setup, secret
    /// or variable.
    pub bare: bool,
    /// Your own notes on the run, which its record carries.
    pub labels: BTreeMap<String, String>,
    /// The workspace to use or make.
    pub workspace: Option<WorkspaceName>,
    /// Delete the unnamed workspace as soon as its work is delivered.
    pub rm: bool,
    /// A host folder to work in.
    #[schema(value_type = Option<String>)]
    pub dir: Option<PathBuf>,
    /// What git ignores in that folder is uploaded too.
    pub upload_ignored: bool,
    /// The subfolder of the project to start in.
    #[schema(value_type = Option<String>)]
    pub workdir: Option<PathBuf>,
    /// A host folder to use as `HOME`.
    #[schema(value_type = Option<String>)]
    pub home: Option<PathBuf>,
    /// The image, in place of `host`: a name, a reference, an archive or `devcontainer`.
    pub image: Option<String>,
    /// Host files and folders to show, each as `SRC:DST[:rw]`. `@NAME:DST` shows a workspace's project.
    pub mounts: Vec<String>,
    /// Who its commands run as.
    pub user: Option<User>,

    /// What may be reached: `HOST[:PORT]`, `*.DOMAIN`, `public` or `registries`.
    pub allow: Vec<String>,
    /// Ports inside to open on the host's loopback, each as `[HOSTPORT:]PORT`. A server refuses
    /// them: ask it for a preview.
    pub publish: Vec<String>,
    /// Variables for every process.
    pub env: BTreeMap<String, String>,
    /// The stored secrets to give the sandbox.
    pub secrets: Vec<String>,
    /// How long the sandbox may live, such as `1h`.
    #[serde(with = "crate::duration::optional")]
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Duration>,
    /// How long it may live with nothing running in it.
    #[serde(with = "crate::duration::optional")]
    #[schema(value_type = Option<String>)]
    pub idle_timeout: Option<Duration>,
    /// The most memory, such as `4G`.
    #[schema(value_type = Option<String>)]
    pub memory: Option<Size>,
    /// How many processors it may use.
    pub cpus: Option<f64>,
    /// The most processes and threads at once.
    pub pids: Option<u64>,
    /// The most room for the files that it makes or changes.
    #[schema(value_type = Option<String>)]
    pub disk: Option<Size>,
    /// How much output its log keeps.
    #[schema(value_type = Option<String>)]
    pub max_log: Option<Size>,
}

impl RunOptions {
    /// Says whether the job is an agent's, and it is told what to do.
    pub fn instructs_an_agent(&self) -> bool {
        self.command.is_empty() && (self.task.is_some() || self.continues.is_some())
    }

    /// Returns the options that describe the job, and not its sandbox.
    pub fn job(&self) -> Self {
        let own = self.clone();
        Self {
            task: own.task,
            command: own.command,
            agent: own.agent,
            model: own.model,
            resume: own.resume,
            attach: own.attach,
            attachments: own.attachments,
            check: own.check,
            check_retries: own.check_retries,
            max_tokens: own.max_tokens,
            ..Self::default()
        }
    }

    /// Overrides `request` with the options that were given.
    pub fn apply_to(self, mut request: RunRequest) -> Result<RunRequest> {
        if self.repo.is_some() && self.dir.is_some() {
            return Err(Error::invalid(REPO_OR_DIR));
        }
        if self.read_only && self.check.as_ref().is_some_and(|check| !check.is_empty()) {
            return Err(Error::invalid("--read-only leaves no change for --check to judge"));
        }
        if !self.command.is_empty() {
            request.run_command(self.command);
        }
        self.attachments.iter().try_for_each(|upload| upload.bytes().map(drop))?;
        request.work_on(self.repo, self.dir);
        let RunRequest { job, mut git, mut sandbox, internal } = request;
        for rule in &self.allow {
            sandbox.open_network(rule.parse()?);
        }
        for mount in &self.mounts {
            sandbox.mounts.push(mount.parse()?);
        }
        for port in &self.publish {
            sandbox.publish.push(port.parse()?);
        }
        git.commits.co_author = self.co_author.or(git.commits.co_author);
        git.allow_secrets_in.extend(self.allow_secrets_in);
        sandbox.secrets.extend(self.secrets);
        sandbox.add_variables(self.env)?;
        sandbox.labels.extend(self.labels);
        let resume = self.resume.map(|which| match which.as_str() {
            "latest" => Resume::Latest,
            _ => Resume::Session(which),
        });
        // An earlier run's model means nothing to another agent.
        let is_other_agent = self.agent.zip(job.agent).is_some_and(|(new, old)| new != old);
        let job = JobSpec {
            task: self.task.or(job.task),
            agent: self.agent.or(job.agent),
            model: self.model.or(job.model.filter(|_| !is_other_agent)),
            resume: resume.or(job.resume),
            attach: self.attach,
            attachments: self.attachments,
            is_check_from_settings: self.check.is_none()
                && (job.is_check_from_settings || internal.lineage.continues.is_none()),
            check: self.check.or(job.check).filter(|check| !check.is_empty()),
            check_retries: self.check_retries.unwrap_or(job.check_retries),
            max_tokens: self.max_tokens.unwrap_or(job.max_tokens),
            ..job
        };
        let git = GitSpec {
            base: self.base.or(git.base),
            depth: self.depth.or(git.depth),
            branch: self.branch.or(git.branch),
            only: if self.only.is_empty() { git.only } else { self.only },
            allow_ci_changes: self.allow_ci_changes || git.allow_ci_changes,
            allow_default_branch: self.allow_default_branch || git.allow_default_branch,
            no_push: self.no_push || (git.no_push && !self.push),
            no_pr: self.no_pr || (git.no_pr && !self.pr),
            draft: self.draft || (git.draft && !self.no_draft),
            forge: self.forge.or(git.forge),
            via_fork: self.via_fork || git.via_fork,
            is_forge_unbound: self.forge.is_none() && git.is_forge_unbound,
            ..git
        };
        let sandbox = SandboxSpec {
            upload_ignored: self.upload_ignored || sandbox.upload_ignored,
            project: self.project.or(sandbox.project),
            workspace: self.workspace.or(sandbox.workspace),
            rm: self.rm,
            workdir: self.workdir.or(sandbox.workdir),
            home: self.home.or(sandbox.home),
            user: self.user.unwrap_or(sandbox.user),
            image: self.image.or(sandbox.image),
            timeout: self.timeout.unwrap_or(sandbox.timeout),
            limits: Limits {
                memory: self.memory.or(sandbox.limits.memory),
                cpus: self.cpus.or(sandbox.limits.cpus),
                pids: self.pids.or(sandbox.limits.pids),
                disk: self.disk.or(sandbox.limits.disk),
                idle_timeout: self.idle_timeout.or(sandbox.limits.idle_timeout),
                max_log: self.max_log.or(sandbox.limits.max_log),
                ..sandbox.limits
            },
            ..sandbox
        };
        let git =
            GitSpec { read_only: self.read_only, no_push: git.no_push || self.read_only, ..git };
        Ok(RunRequest { job, git, sandbox, internal })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_kept_only_for_the_agent_that_had_it() {
        let model_for = |agent| {
            let (earlier, model) = (Some(AgentKind::Claude), Some("opus".into()));
            let job = JobSpec { agent: earlier, model, ..JobSpec::default() };
            let earlier = RunRequest { job, ..RunRequest::default() };
            RunOptions { agent, ..RunOptions::default() }.apply_to(earlier).unwrap().job.model
        };
        assert_eq!(model_for(None).as_deref(), Some("opus"));
        assert_eq!(model_for(Some(AgentKind::Claude)).as_deref(), Some("opus"));
        assert_eq!(model_for(Some(AgentKind::Codex)), None);
    }
}
