//! What a caller asks for.

mod access;
pub(crate) mod e2b;
pub(crate) mod image;
mod options;
mod process;
mod rules;
pub(crate) mod setup;
mod upload;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_egress::HostRule;
use stowbox_git::forge::ForgeKind;
use stowbox_git::{BranchName, Identity, RepoPath};

pub use access::{Allowance, Mount};
pub use options::RunOptions;
pub use process::{ExecRequest, Terminal, User};
pub(crate) use process::{check_process, workdir_outside};
pub use upload::Upload;

use super::agent_settings::AgentSettings;
use super::error::Result;
use super::limits::Limits;
use super::mail::turn::MailTurn;
use super::names::{RunId, WorkspaceName};
use super::ports::Publish;
use super::server::policy::Confinement;
use e2b::Duties;
use image::{HomeTool, Naming};
use setup::Setup;

/// A sandbox to make, and the job, if any, that it is for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRequest {
    /// The job, if it is a command.
    pub command: Vec<String>,
    /// The agent, if the job is its `task`.
    pub agent: Option<AgentKind>,
    /// How agents are set up.
    pub agent_settings: AgentSettings,
    /// The agent's model, in place of the workspace's choice and the settings'.
    pub model: Option<String>,
    /// What is to be done. It names the branch, the commit and the pull request.
    pub task: Option<String>,

    /// The conversation to continue.
    pub resume: Option<Resume>,
    /// Host files and folders to show in `/inbox/attachments`.
    pub attach: Vec<PathBuf>,
    /// What it owes to the lease that it runs for. The engine fills it in.
    pub lease: Option<Duties>,
    /// The mail that the job answers. It is not stored.
    pub mail: Option<MailTurn>,
    /// Further files to show there. They are not stored with the run.
    pub attachments: Vec<Upload>,
    /// How it stands to other runs.
    pub lineage: Lineage,
    /// A shell command that must pass when the job has ended.
    pub check: Option<String>,
    /// How many more turns an agent gets to make the check pass.
    pub check_retries: u32,
    /// The most tokens that may be spent on the model.
    pub max_tokens: u64,
    /// A shell command to run on the host, with the finished run's record on its stdin.
    pub on_finish: Option<String>,
    /// The folder of the `stowbox.toml` that sets it, if one does.
    pub on_finish_folder: Option<PathBuf>,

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
    /// Push, but open no pull request.
    pub no_pr: bool,
    /// Open the pull request as a draft.
    pub draft: bool,
    /// The kind of forge, where the host's name does not tell.
    pub forge: Option<ForgeKind>,
    /// `forge` is a setting that was made for no particular repository, so it names no host.
    pub is_forge_unbound: bool,

    /// The name in commits, unless the workspace's own git configuration has one.
    pub git_name: Option<String>,
    /// The address in commits, likewise.
    pub git_email: Option<String>,

    /// The project, which scopes secrets, learnings and the package cache.
    pub project: Option<String>,
    /// The caller's own notes on the run, which its record carries.
    pub labels: BTreeMap<String, String>,
    /// What holds a server's caller. The engine fills it in.
    pub confinement: Option<Confinement>,
    /// The bucket or folder that checkpoints are uploaded to.
    pub store: Option<String>,
    /// The bucket prefix that the project's files are kept in step with.
    pub sync: Option<String>,
    /// How the project's dependencies are installed.
    pub setup: Setup,
    /// The stored secrets that setup gets. It gets no other.
    pub setup_secrets: Vec<String>,
    /// The workspace to use or make.
    pub workspace: Option<WorkspaceName>,
    /// Delete an unnamed workspace as soon as its work is delivered.
    pub rm: bool,
    /// How long an unnamed workspace and the log are kept.
    pub keep: Duration,
    /// A host folder to work in, in place of the workspace's project.
    pub dir: Option<PathBuf>,
    /// What git ignores in that folder is uploaded too.
    pub upload_ignored: bool,
    /// The subfolder of the project to start in.
    pub workdir: Option<PathBuf>,
    /// A host folder to use in place of the workspace's home.
    pub home: Option<PathBuf>,
    /// The image, in place of the host's programs.
    pub image: Option<String>,
    /// The toolchains of the user's home that the `host` image has too.
    pub home_tools: Vec<HomeTool>,
    /// Further host files and folders.
    pub mounts: Vec<Mount>,
    /// Who its commands run as.
    pub user: User,

    /// The hosts that may be reached.
    pub allow: Vec<HostRule>,
    /// The hosts that the project's setup reached may be reached too.
    pub allow_registries: bool,
    /// The ports that answer on the host's loopback.
    pub publish: Vec<Publish>,
    /// The stored secrets to give the sandbox.
    pub secrets: Vec<String>,
    /// Variables for every process. They are not stored with the run.
    pub env: BTreeMap<String, String>,
    /// The names of those that a caller gave, to this run or to one that it continues.
    pub given_variables: Vec<String>,
    /// How much of the machine it may take.
    pub limits: Limits,
    /// How long the sandbox may live.
    pub timeout: Duration,
}

impl Default for RunRequest {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            agent: None,
            agent_settings: AgentSettings::default(),
            model: None,
            task: None,
            resume: None,
            attach: Vec::new(),
            lease: None,
            mail: None,
            attachments: Vec::new(),
            lineage: Lineage::default(),
            check: None,
            check_retries: 2,
            max_tokens: 5_000_000,
            on_finish: None,
            on_finish_folder: None,
            repo: None,
            depth: None,
            base: None,
            base_in_file: None,
            branch: None,
            only: Vec::new(),
            allow_ci_changes: false,
            allow_secrets_in: Vec::new(),
            allow_default_branch: false,
            submodule_hosts: Vec::new(),
            no_push: false,
            no_pr: false,
            draft: false,
            forge: None,
            is_forge_unbound: false,
            git_name: None,
            git_email: None,
            project: None,
            labels: BTreeMap::new(),
            confinement: None,
            store: None,
            sync: None,
            setup: Setup::None,
            setup_secrets: Vec::new(),
            workspace: None,
            rm: false,
            keep: Duration::from_secs(3 * 24 * 3600),
            dir: None,
            upload_ignored: false,
            workdir: None,
            home: None,
            image: None,
            home_tools: Vec::new(),
            mounts: Vec::new(),
            user: User::User,
            allow: Vec::new(),
            allow_registries: false,
            publish: Vec::new(),
            secrets: Vec::new(),
            env: BTreeMap::new(),
            given_variables: Vec::new(),
            limits: Limits::default(),
            timeout: Duration::from_secs(3600),
        }
    }
}

impl RunRequest {
    /// Opens more of the network.
    pub fn admit(&mut self, allowance: Allowance) {
        match allowance {
            Allowance::Hosts(rule) => self.allow.push(rule),
            Allowance::Registries => self.allow_registries = true,
        }
    }

    /// Works on `repo`, or in `dir`, in place of the repository that the settings name.
    ///
    /// What they say about that one is dropped: its forge's token must not go to another host.
    pub(crate) fn work_on(&mut self, repo: Option<String>, dir: Option<PathBuf>) {
        if dir.is_some() || (repo.is_some() && self.repo.is_some() && repo != self.repo) {
            (self.repo, self.base, self.base_in_file, self.forge) = (None, None, None, None);
        }
        (self.repo, self.dir) = (repo.or(self.repo.take()), dir.or(self.dir.take()));
        if !self.has_git() {
            (self.base, self.depth, self.only) = (None, None, Vec::new());
        }
    }

    /// Keeps only what says where it runs and how much it may take.
    pub(crate) fn bare(self) -> Self {
        let Self { project, store, keep, image, home_tools, limits, timeout, .. } = self;
        Self { project, store, keep, image, home_tools, limits, timeout, ..Self::default() }
    }

    /// Makes the job a command. The settings' check is for agents, so it is dropped. A follow-up
    /// keeps the check that its branch was last held to.
    pub fn run_command(&mut self, command: Vec<String>) {
        self.check.take_if(|_| self.lineage.continues.is_none());
        (self.command, self.agent, self.resume) = (command, None, None);
    }

    /// Returns `rule` as it holds for this run's caller.
    pub(crate) fn narrow(&self, rule: HostRule) -> HostRule {
        self.confinement.iter().fold(rule, |rule, bounds| bounds.narrow(rule))
    }

    /// Returns the files and folders of the host that the sandbox is to see.
    pub(crate) fn host_paths(&self) -> impl Iterator<Item = &Path> {
        let named = self.dir.iter().chain(&self.home).chain(&self.attach).map(PathBuf::as_path);
        named.chain(self.mounts.iter().filter_map(|mount| mount.host_path().map(AsRef::as_ref)))
    }

    /// Returns those of them that it can write.
    pub(crate) fn writable_paths(&self) -> impl Iterator<Item = &Path> {
        let mounts = self.mounts.iter().filter(|mount| mount.writable).filter_map(Mount::host_path);
        self.dir.iter().chain(&self.home).chain(mounts).map(PathBuf::as_path)
    }

    /// Says whether the sandbox ends when a job does.
    pub fn has_job(&self) -> bool {
        !self.command.is_empty() || self.agent.is_some()
    }

    /// Returns what may be stored in the clear.
    pub(crate) fn without_variables(&self) -> Self {
        let lease = self.lease.clone().map(|duties| Duties { headers: Vec::new(), ..duties });
        Self { env: BTreeMap::new(), lease, mail: None, attachments: Vec::new(), ..self.clone() }
    }

    /// Says whether the sandbox runs on an image, and not on the host's programs.
    pub fn has_image(&self) -> bool {
        self.image.as_deref().is_some_and(|name| Naming::of(name) != Naming::Host)
    }

    pub(crate) fn has_git(&self) -> bool {
        self.repo.is_some() || self.dir.is_some()
    }

    /// Says whether finishing the run may take the caller's credentials.
    pub(crate) fn needs_credentials(&self) -> bool {
        self.has_git() || self.store.is_some() || self.sync.is_some() || self.on_finish.is_some()
    }

    /// Returns the name and the address in commits.
    pub(crate) fn author(&self) -> (&str, &str) {
        (
            self.git_name.as_deref().unwrap_or("stowbox"),
            self.git_email.as_deref().unwrap_or("agent@stowbox.invalid"),
        )
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
        let (name, email) = self.author();
        Ok(Identity::new(name, email)?)
    }

    /// Returns the task, or words that stand in for it. A command's arguments may be private.
    pub(crate) fn title(&self) -> String {
        let program = self.command.first().and_then(|program| program.rsplit('/').next());
        match self.task.as_deref().filter(|task| !task.trim().is_empty()) {
            Some(task) => task.to_owned(),
            None if self.lineage.continues.is_some() => "Follow up on the review".into(),
            None => format!("Changes from {}", program.unwrap_or("a sandbox")),
        }
    }
}

/// Which of a workspace's conversations an agent continues.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resume {
    /// The one that was last written to.
    Latest,
    /// The one with this hash or id.
    Session(String),
}

/// How a run stands to other runs. The engine fills it in.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// The run that this one takes up.
    pub(crate) continues: Option<RunId>,
    /// It is one of several attempts, and is delivered only if it is chosen.
    pub(crate) is_attempt: bool,
    /// Its workspace has a name that the user did not choose, and so may expire.
    pub(crate) is_workspace_unnamed: bool,
    /// Its unnamed workspace outlives it even if nothing there has changed.
    pub(crate) keeps_empty_workspace: bool,
}
