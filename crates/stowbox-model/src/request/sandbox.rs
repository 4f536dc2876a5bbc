//! The sandbox of a run: its workspace, image, network and limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;

use super::access::{AllowRule, Mount};
use super::image::{HomeTool, ImageSource};
use super::process::User;
use super::rules::refuse_first;
use super::setup::Setup;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::names::{WorkspaceName, check_project_name};
use crate::ports::Publish;

/// What a sandbox is made of, and what it may reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxSpec {
    /// The project, which scopes secrets, learnings and the package cache.
    pub project: Option<String>,
    /// The caller's own notes on the run, which its record carries.
    pub labels: BTreeMap<String, String>,
    /// The bucket or folder that checkpoints are uploaded to.
    pub store: Option<String>,
    /// The bucket prefix that the project's files are synced with.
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
    /// The names of the variables that a caller gave, to this run or to one that it continues.
    pub given_variables: Vec<String>,
    /// How much of the machine it may take.
    pub limits: Limits,
    /// How long the sandbox may live.
    pub timeout: Duration,
}

impl Default for SandboxSpec {
    fn default() -> Self {
        Self {
            project: None,
            labels: BTreeMap::new(),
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

impl SandboxSpec {
    /// Opens more of the network.
    pub fn open_network(&mut self, rule: AllowRule) {
        match rule {
            AllowRule::Hosts(rule) => self.allow.push(rule),
            AllowRule::Registries => self.allow_registries = true,
        }
    }

    /// Returns the files and folders of the host that the sandbox can write.
    pub fn writable_paths(&self) -> impl Iterator<Item = &Path> {
        let mounts = self.mounts.iter().filter(|mount| mount.writable).filter_map(Mount::host_path);
        self.dir.iter().chain(&self.home).chain(mounts).map(PathBuf::as_path)
    }

    /// Says whether the sandbox runs on an image, and not on the host's programs.
    pub fn has_image(&self) -> bool {
        self.image.as_deref().is_some_and(|name| ImageSource::of(name) != ImageSource::Host)
    }

    /// Adds a caller's variables. Their values are not carried over, so a follow-up must bring them again.
    pub(super) fn add_variables(&mut self, given: BTreeMap<String, String>) -> Result<()> {
        let mut missing = std::mem::take(&mut self.given_variables);
        missing.retain(|name| !given.contains_key(name));
        self.given_variables = missing.iter().chain(given.keys()).cloned().collect();
        self.env.extend(given);
        missing.retain(|name| !self.env.contains_key(name));
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "the run that this one continues was given {}, and values are not carried over",
            missing.join(", ")
        ))
        .with_hint("Give each again with --env or --env-file. `--env NAME=` leaves one empty."))
    }

    pub(super) fn validate(&self, is_workspace_unnamed: bool) -> Result<()> {
        let is_named = self.workspace.is_some() && !is_workspace_unnamed;
        let labels: usize = self.labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        refuse_first(&[
            (self.rm && is_named, "--rm deletes only an unnamed workspace: leave out -w"),
            (labels > 64 << 10, "the labels may take at most 64 KiB"),
            (self.timeout.is_zero(), "the timeout must be longer than zero"),
        ])?;
        self.project.as_deref().map_or(Ok(()), check_project_name)
    }
}
