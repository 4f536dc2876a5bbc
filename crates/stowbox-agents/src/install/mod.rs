//! Installs each version of an agent once, in a folder that all sandboxes share read-only.
//!
//! npm fills a staging folder, which is renamed when it is whole, so a folder named for a version is
//! always a complete install. No package's scripts run on the host: each agent ships a program that
//! works without them.

mod host;
mod node;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_util::if_reachable;

pub use host::AgentMount;

use self::node::NodeRuntime;
use crate::agents::Package;
use crate::error::IoContext;
use crate::{AgentKind, EnvVars, Error, Result, SandboxLayout, lock};
use host::{on_path, run};

const NPM_TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// The shared folder of installed agents.
#[derive(Debug, Clone)]
pub struct Installs {
    folder: PathBuf,
}

/// One line of `agent ls`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AgentListing {
    /// The agent.
    pub name: AgentKind,
    /// Its npm package.
    pub package: String,
    /// The version that runs unless settings name another.
    pub pinned: String,
    /// The versions that are installed.
    pub installed: Vec<String>,
}

/// An agent that is ready to be mounted and run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Installed {
    /// The agent.
    pub kind: AgentKind,
    /// The exact version.
    pub version: String,
    folder: PathBuf,
    program: PathBuf,
    node: Option<NodeRuntime>,
}

impl Installs {
    /// Uses `folder`, which is made at the first install.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Returns whether [`ensure`](Self::ensure) would find this version (default: the pinned one).
    pub fn has(&self, kind: AgentKind, version: Option<&str>) -> bool {
        exact_version(kind, version).is_ok_and(|v| self.folder.join(kind.name()).join(v).is_dir())
    }

    /// Lists every agent, installed or not.
    pub fn list(&self) -> Result<Vec<AgentListing>> {
        let listing = |kind: AgentKind| {
            let (folder, package) = (self.folder.join(kind.name()), kind.agent().package());
            let entries = if_reachable(fs::read_dir(&folder)).cannot("list", &folder)?;
            let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
            let mut installed: Vec<_> = names.filter_map(|name| name.into_string().ok()).collect();
            installed.retain(|name| is_exact(name));
            installed.sort();
            let (package, pinned) = (package.name.into(), package.pinned.into());
            Ok(AgentListing { name: kind, package, pinned, installed })
        };
        AgentKind::ALL.into_iter().map(listing).collect()
    }

    /// Returns this version (default: the pinned one), installing it if no one has.
    ///
    /// `env` is the host's: it finds npm and Node, and is all of npm's environment.
    pub fn ensure(
        &self,
        kind: AgentKind,
        version: Option<&str>,
        env: &EnvVars,
    ) -> Result<Installed> {
        let (package, version) = (kind.agent().package(), exact_version(kind, version)?);
        let node = package.node.map(|oldest| NodeRuntime::find(kind, oldest, env)).transpose()?;
        let versions =
            std::path::absolute(self.folder.join(kind.name())).cannot("find", &self.folder)?;
        let folder = versions.join(version);
        if !folder.is_dir() {
            install(kind, &versions, version, env)?;
        }
        let program = find_program(&package, version, &folder)?;
        Ok(Installed { kind, version: version.into(), folder, program, node })
    }
}

impl Installed {
    /// Adapts the install to an image, which lacks the host's `/usr`: the image's Node replaces one
    /// from there.
    pub fn on_an_image(self) -> Self {
        Self { node: self.node.map(NodeRuntime::on_an_image), ..self }
    }

    pub(crate) fn mounts(&self, layout: &SandboxLayout) -> Vec<AgentMount> {
        let own = AgentMount { source: self.folder.clone(), target: self.target(layout) };
        [own].into_iter().chain(self.node.iter().flat_map(|node| node.mounts(layout))).collect()
    }

    /// Returns the command that starts the agent inside.
    pub(crate) fn argv(&self, layout: &SandboxLayout) -> Vec<String> {
        let node = self.node.as_ref().map(|node| node.inside(layout));
        let paths = node.into_iter().chain([self.target(layout).join(&self.program)]);
        paths.map(|path| path.display().to_string()).collect()
    }

    fn target(&self, layout: &SandboxLayout) -> PathBuf {
        layout.own("agents").join(self.kind.name())
    }
}

fn exact_version(kind: AgentKind, version: Option<&str>) -> Result<&str> {
    let pinned = kind.agent().package().pinned;
    let version = version.unwrap_or(pinned);
    let problem = || format!("is not an exact version such as {pinned}");
    is_exact(version)
        .then_some(version)
        .ok_or_else(|| Error::invalid("version", version, problem()))
}

fn is_exact(version: &str) -> bool {
    let (release, suffix) = version.split_once('-').unwrap_or((version, ""));
    release.split('.').count() == 3
        && release.split('.').all(|n| !n.is_empty() && n.bytes().all(|b| b.is_ascii_digit()))
        && suffix.bytes().all(|b| b.is_ascii_alphanumeric() || b".-".contains(&b))
}

fn find_program(package: &Package, version: &str, folder: &Path) -> Result<PathBuf> {
    let mut programs = package.programs.iter().map(|path| Path::new("node_modules").join(path));
    programs.find(|program| folder.join(program).is_file()).ok_or_else(|| Error::Install {
        package: format!("{}@{version}", package.name),
        reason: format!("it has no {}", package.programs.join(" or ")),
        temporary: false,
    })
}

fn install(kind: AgentKind, versions: &Path, version: &str, env: &EnvVars) -> Result<()> {
    let npm = on_path("npm", env).next().ok_or(Error::NoNpm { agent: kind })?;
    fs::create_dir_all(versions).cannot("create", versions)?;
    let lock = lock::exclusive(versions, NPM_TIMEOUT)?;
    let (staging, done) = (versions.join("staging"), versions.join(version));
    if done.is_dir() {
        return Ok(());
    }
    if_reachable(fs::remove_dir_all(&staging)).cannot("remove", &staging)?;
    let (package, tree) = (kind.agent().package(), staging.join("tree"));
    fs::create_dir_all(&tree).cannot("create", &tree)?;

    let result = (|| {
        run_npm(&npm, &format!("{}@{version}", package.name), &staging, &lock, env)?;
        find_program(&package, version, &tree)?;
        make_readable(&tree).cannot("share", &tree)?;
        rustix::fs::syncfs(&lock).cannot("sync", &tree)?;
        fs::rename(&tree, &done).cannot("create", &done)
    })();
    result.and(fs::remove_dir_all(&staging).cannot("remove", &staging))
}

fn run_npm(npm: &Path, package: &str, staging: &Path, lock: &File, env: &EnvVars) -> Result<()> {
    let log_path = staging.join("npm.log");
    let log = File::create(&log_path).cannot("create", &log_path)?;
    let mut command = Command::new(npm);
    command.env_clear().envs(env).current_dir(staging.join("tree"));
    command.args(["install", "--prefix=.", "--global=false", "--ignore-scripts"]);
    command.args([
        "--include=optional",
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
        package,
    ]);
    if !env.keys().any(|name| name.eq_ignore_ascii_case("npm_config_cache")) {
        command.env("npm_config_cache", staging.join("cache"));
    }
    // npm holds the lock too, so that no one clears the staging folder under an orphan.
    command.stdin(lock.try_clone().cannot("run", npm)?);
    command.stdout(log.try_clone().cannot("run", npm)?).stderr(log);

    let (reason, temporary) = match run(&mut command, NPM_TIMEOUT).cannot("run", npm)? {
        Some(status) if status.success() => return Ok(()),
        Some(status) => {
            let log = fs::read(&log_path).cannot("read", &log_path)?;
            let log = String::from_utf8_lossy(&log);
            let lines = log.lines().filter(|line| !line.starts_with("npm warn")).take(4);
            let network = ["ECONN", "ETIMEDOUT", "EAI_AGAIN", "code E5", "code E429"];
            let said = lines.collect::<Vec<_>>().join("; ");
            (format!("npm ended with {status}: {said}"), network.iter().any(|c| log.contains(c)))
        }
        None => ("npm did not finish in time".into(), true),
    };
    Err(Error::Install { package: package.into(), reason, temporary })
}

/// Undoes a strict umask: the sandbox's user may not be the owner.
fn make_readable(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(());
    }
    let mode = if metadata.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| make_readable(&entry?.path()))?;
    }
    Ok(())
}
