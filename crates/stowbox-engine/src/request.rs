//! What a caller asks for, and the rules that it must meet.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;
use stowbox_egress::HostRule;
use stowbox_git::forge::ForgeKind;
use stowbox_git::{BranchName, Identity, RepoPath};
use stowbox_sandbox::WindowSize;

use crate::agent_settings::AgentSettings;
use crate::error::{Attempt, Error, Result};
use crate::home::Home;
use crate::names::WorkspaceName;
use crate::setup::Setup;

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

    /// A shell command that must pass when the job has ended.
    pub check: Option<String>,
    /// How many more turns an agent gets to make the check pass.
    pub check_retries: u32,
    /// The most tokens that may be spent on the model.
    pub max_tokens: u64,
    /// A shell command to run on the host, with the finished run's record on its stdin.
    pub on_finish: Option<String>,

    /// The repository to clone: a URL or a path.
    pub repo: Option<String>,
    /// The branch, tag or commit to start from.
    pub base: Option<String>,
    /// How many commits of history the project gets.
    pub depth: Option<NonZeroU32>,
    /// The branch for the work.
    pub branch: Option<BranchName>,
    /// If not empty, only these paths reach the branch.
    pub only: Vec<RepoPath>,
    /// Commit, but push nothing.
    pub no_push: bool,
    /// Push, but open no pull request.
    pub no_pr: bool,
    /// Open the pull request as a draft.
    pub draft: bool,
    /// The kind of forge, where the host's name does not tell.
    pub forge: Option<ForgeKind>,

    /// The name in commits, unless the workspace's own git configuration has one.
    pub git_name: Option<String>,
    /// The address in commits, likewise.
    pub git_email: Option<String>,

    /// The project, which scopes secrets, learnings and the package cache.
    pub project: Option<String>,
    /// The bucket or folder that checkpoints are uploaded to.
    pub store: Option<String>,
    /// The bucket prefix that the project's files are kept in step with.
    pub sync: Option<String>,
    /// How the project's dependencies are installed.
    pub setup: Setup,
    /// The workspace to use or make.
    pub workspace: Option<WorkspaceName>,
    /// Delete an unnamed workspace as soon as its work is delivered.
    pub rm: bool,
    /// How long an unnamed workspace and the log are kept.
    pub keep: Duration,
    /// A host folder to work in, in place of the workspace's project.
    pub dir: Option<PathBuf>,
    /// The subfolder of the project to start in.
    pub workdir: Option<PathBuf>,
    /// A host folder to use in place of the workspace's home.
    pub home: Option<PathBuf>,
    /// Further host files and folders.
    pub mounts: Vec<Mount>,

    /// The hosts that may be reached.
    pub allow: Vec<HostRule>,
    /// The hosts that the project's setup reached may be reached too.
    pub allow_registries: bool,
    /// The stored secrets to give the sandbox.
    pub secrets: Vec<String>,
    /// Variables for every process. They are not stored.
    pub env: BTreeMap<String, String>,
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
            check: None,
            check_retries: 2,
            max_tokens: 5_000_000,
            on_finish: None,
            repo: None,
            depth: None,
            base: None,
            branch: None,
            only: Vec::new(),
            no_push: false,
            no_pr: false,
            draft: false,
            forge: None,
            git_name: None,
            git_email: None,
            project: None,
            store: None,
            sync: None,
            setup: Setup::None,
            workspace: None,
            rm: false,
            keep: Duration::from_secs(3 * 24 * 3600),
            dir: None,
            workdir: None,
            home: None,
            mounts: Vec::new(),
            allow: Vec::new(),
            allow_registries: false,
            secrets: Vec::new(),
            env: BTreeMap::new(),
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

    /// Says whether the sandbox ends when a job does.
    pub(crate) fn has_job(&self) -> bool {
        !self.command.is_empty() || self.agent.is_some()
    }

    pub(crate) fn has_git(&self) -> bool {
        self.repo.is_some() || self.dir.is_some()
    }

    /// Says whether finishing the run may take the caller's credentials.
    pub(crate) fn needs_credentials(&self) -> bool {
        self.has_git() || self.store.is_some() || self.sync.is_some()
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
        let name = self.git_name.as_deref().unwrap_or("stowbox");
        Ok(Identity::new(name, self.git_email.as_deref().unwrap_or("agent@stowbox.invalid"))?)
    }

    /// Returns the task, or words that stand in for it. A command's arguments may be private.
    pub(crate) fn title(&self) -> String {
        let program = self.command.first().and_then(|program| program.rsplit('/').next());
        match self.task.as_deref().filter(|task| !task.trim().is_empty()) {
            Some(task) => task.to_owned(),
            None => format!("Changes from {}", program.unwrap_or("a sandbox")),
        }
    }

    /// Refuses what makes no sense, without looking at the machine.
    pub(crate) fn check(&self) -> Result<()> {
        let has_task = self.task.as_ref().is_some_and(|task| !task.trim().is_empty());
        let has_git = self.has_git();
        let faults = [
            (
                self.agent.is_some() && !self.command.is_empty(),
                "give an agent or a command, not both",
            ),
            (self.agent.is_some() && !has_task, "the agent's task is empty"),
            (
                self.repo.is_some() && self.dir.is_some(),
                "--repo clones and --dir works in place: give one",
            ),
            (self.base.is_some() && self.repo.is_none(), "--base needs --repo"),
            (self.branch.is_some() && !has_git, "--branch needs --repo or --dir"),
            (!self.only.is_empty() && !has_git, "--only needs --repo or --dir"),
            (
                self.rm && self.workspace.is_some(),
                "--rm deletes only an unnamed workspace: leave out -w",
            ),
            (self.timeout.is_zero(), "the timeout must be longer than zero"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(is_at_fault, _)| *is_at_fault) {
            return Err(Error::invalid(fault));
        }
        check_process(&self.command, &self.env, self.workdir.as_deref())
    }

    /// Makes the host's paths canonical, and the folders that are made on demand.
    pub(crate) fn resolve_paths(&mut self, cwd: &Path, home: &Home) -> Result<()> {
        let resolve = |flag: &str, path: &mut PathBuf, is_made: bool| {
            let action = format!("use {} for {flag}", path.display());
            *path = cwd.join(&*path);
            if is_made {
                fs::create_dir_all(&*path).cannot(&action)?;
            }
            *path = fs::canonicalize(&*path).cannot(&action)?;
            if path.starts_with(home.path()) {
                return Err(Error::invalid(format_args!(
                    "cannot {action}: it is part of STOWBOX_HOME"
                )));
            }
            Ok(())
        };
        self.mounts
            .iter_mut()
            .try_for_each(|mount| resolve("--mount", &mut mount.source, false))?;
        self.dir.iter_mut().try_for_each(|dir| resolve("--dir", dir, true))?;
        self.home.iter_mut().try_for_each(|home| resolve("--home", home, true))
    }
}

/// One value of `--allow`.
#[derive(Debug, Clone)]
pub enum Allowance {
    /// `HOST[:PORT]`, `*.DOMAIN` or `public`.
    Hosts(HostRule),
    /// `registries`: the hosts that the project's setup reached.
    Registries,
}

impl FromStr for Allowance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "registries" => Ok(Self::Registries),
            _ => text.parse().map(Self::Hosts).map_err(Error::invalid),
        }
    }
}

/// A command to run in a living sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Variables on top of the sandbox's.
    pub env: BTreeMap<String, String>,
    /// The subfolder of the project to start in, in place of the sandbox's own.
    pub workdir: Option<PathBuf>,
    /// After this, the command and all that it started are ended.
    pub timeout: Option<Duration>,
    /// Run it on a terminal.
    pub terminal: Option<Terminal>,
}

impl ExecRequest {
    pub(crate) fn check(&self) -> Result<()> {
        check_process(&self.command, &self.env, self.workdir.as_deref())
    }
}

/// The caller's terminal, of which a command gets a likeness.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminal {
    /// Its size.
    pub size: WindowSize,
    /// Its `TERM`.
    pub kind: String,
}

fn check_process(
    argv: &[String],
    env: &BTreeMap<String, String>,
    workdir: Option<&Path>,
) -> Result<()> {
    if argv.iter().chain(env.values()).any(|text| text.contains('\0')) {
        return Err(Error::invalid("an argument or a variable cannot hold a NUL character"));
    }
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Error::invalid(format_args!("{name:?} cannot name a variable")));
    }
    match workdir {
        Some(path) if !stays_below(path) => Err(workdir_outside(path)),
        _ => Ok(()),
    }
}

pub(crate) fn workdir_outside(path: &Path) -> Error {
    Error::invalid(format_args!(
        "--workdir {} is not a relative path inside the project",
        path.display()
    ))
    .with_hint("Name a subfolder of the project, such as `packages/api`.")
}

fn stays_below(path: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    path.components().try_fold(0, step).is_some()
}

/// A host file or folder that a sandbox sees, written `SRC:DST[:ro|:rw]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) writable: bool,
}

impl FromStr for Mount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const RESERVED_BELOW: &[&str] = &["/proc", "/dev", "/opt/stowbox"];
        const RESERVED: &[&str] =
            &["/", "/etc", "/opt", "/home", "/home/user", "/workspace", "/data"];

        let (paths, writable) = match text.strip_suffix(":rw") {
            Some(paths) => (paths, true),
            None => (text.strip_suffix(":ro").unwrap_or(text), false),
        };
        let (source, target) = (paths.rsplit_once(':'))
            .filter(|(source, target)| !source.is_empty() && target.starts_with('/'))
            .ok_or_else(|| {
                Error::invalid("expected SRC:DST or SRC:DST:rw, with an absolute DST")
            })?;
        let target = Path::new(target);
        if target.components().any(|component| component == Component::ParentDir)
            || RESERVED.iter().any(|path| target == Path::new(path))
            || RESERVED_BELOW.iter().any(|path| target.starts_with(path))
        {
            return Err(Error::invalid(format_args!(
                "nothing can be mounted on {}; for the project use --dir, and for HOME use --home",
                target.display()
            )));
        }
        Ok(Self { source: source.into(), target: target.into(), writable })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_only_unless_it_says_otherwise() {
        let mount = |source: &str, writable| Mount {
            source: source.into(),
            target: "/mnt".into(),
            writable,
        };
        assert_eq!("a:/mnt".parse(), Ok(mount("a", false)));
        assert_eq!("a:/mnt:ro".parse(), Ok(mount("a", false)));
        assert_eq!("/a:b:/mnt:rw".parse(), Ok(mount("/a:b", true)));
        for text in
            ["a", "a:b", ":/mnt", "a:/mnt:rx", "a:/", "a:/workspace/", "a:/proc/1", "a:/x/../dev"]
        {
            assert!(text.parse::<Mount>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_workdir_may_go_up_but_never_out() {
        for (path, is_inside) in
            [("a/../b", true), (".", true), ("a/../..", false), ("../x", false), ("/a", false)]
        {
            assert_eq!(stays_below(Path::new(path)), is_inside, "{path}");
        }
    }
}
