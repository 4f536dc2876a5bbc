//! Git's configuration inside a sandbox.
//!
//! All of it is system configuration, so the user's own `~/.gitconfig` wins over it, and the
//! workspace keeps no trace of the gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::gateway::PROJECT;
use crate::gitdir::quoted;
use crate::{Identity, RepoPath, Result, RunRepo};

/// Runs git-lfs if the sandbox has it, and otherwise tells git that this filter does nothing.
const LFS_FILTER: &str = r"command -v git-lfs >/dev/null && exec git-lfs filter-process
printf '0016git-filter-server\n000eversion=2\n00000000'; exec cat >/dev/null";

/// The gateway sends nothing while it downloads for a request, and does not support LFS locks.
const LFS_SETTINGS: &str = "[lfs]\n\tactivitytimeout = 0\n\tlocksverify = false\n";

/// Where things are inside a sandbox. The default is stowbox's own layout.
#[derive(Debug, Clone)]
pub struct Layout {
    /// The project: `/workspace`.
    pub project: PathBuf,
    /// The folder for configuration files: `/etc`.
    pub etc: PathBuf,
    /// A folder on `PATH`: `/opt/stowbox/bin`.
    pub bin: PathBuf,
    /// An unused path, under which an in-place run mounts the user's object stores:
    /// `/opt/stowbox/git`.
    pub borrowed: PathBuf,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            project: "/workspace".into(),
            etc: "/etc".into(),
            bin: "/opt/stowbox/bin".into(),
            borrowed: "/opt/stowbox/git".into(),
        }
    }
}

/// A file to put inside a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxFile {
    /// The absolute path inside.
    pub path: PathBuf,
    /// The bytes.
    pub content: Vec<u8>,
    /// Whether it is a program.
    pub executable: bool,
}

/// The files and variables that configure git inside a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SandboxConfig {
    /// Files to put inside.
    pub files: Vec<SandboxFile>,
    /// Variables for every process.
    pub env: BTreeMap<String, String>,
}

impl SandboxConfig {
    /// Builds the configuration, touching neither disk nor processes.
    ///
    /// With a `gateway_port`, the project's `origin` leads to that port on 127.0.0.1. The
    /// `injected` paths are hidden from the project's `git status`.
    pub fn new(
        layout: &Layout,
        identity: &Identity,
        gateway_port: Option<u16>,
        injected: &[RepoPath],
    ) -> Self {
        let mut files = Vec::new();
        let mut add = |path: &Path, content: String, executable| {
            files.push(SandboxFile { path: path.to_owned(), content: content.into(), executable });
        };
        let mut system = format!(
            "[user]\n\tname = {}\n\temail = {}\n[init]\n\tdefaultBranch = main\n\
             [safe]\n\tdirectory = *\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n",
            quoted(&identity.name),
            quoted(&identity.email),
        );
        system += &format!(
            "[filter \"lfs\"]\n\tprocess = {}\n\tclean = git-lfs clean -- %f\n\
             \tsmudge = git-lfs smudge -- %f\n",
            quoted(LFS_FILTER)
        );

        let mut project = String::new();
        if let Some(port) = gateway_port {
            // With `vcs`, git hands the remote to a helper and goes on showing its real URL.
            project += "[remote \"origin\"]\n\tvcs = stowbox\n\
                        [push]\n\tdefault = current\n\tautoSetupRemote = true\n";
            let url = format!("http://127.0.0.1:{port}/{PROJECT}");
            project += LFS_SETTINGS;
            project += &format!("\turl = {url}/info/lfs\n\tpushurl = {url}/info/lfs\n");
            let helper = include_str!("gateway/remote_helper.sh").replace("GATEWAY_URL", &url);
            add(&layout.bin.join("git-remote-stowbox"), helper, true);
        }
        if !injected.is_empty() {
            let path = layout.etc.join("gitignore.project");
            project += &format!("[core]\n\texcludesFile = {}\n", quoted(&path.to_string_lossy()));
            add(&path, injected.iter().map(ignore_rule).collect(), false);
        }
        if !project.is_empty() {
            let path = layout.etc.join("gitconfig.project");
            // The second pattern is for the project's linked worktrees.
            for git_dir in [".git", ".git/worktrees/"] {
                system += &include_for(layout, git_dir, &path);
            }
            add(&path, project, false);
        }

        let path = layout.etc.join("gitconfig");
        add(&path, system, false);
        // A git that was built under /usr/local looks elsewhere by default.
        let env = [("GIT_CONFIG_SYSTEM".to_owned(), path.to_string_lossy().into_owned())].into();
        Self { files, env }
    }

    /// Routes the submodules of `repo` through the gateway too. Call it after the checkout or
    /// resume.
    pub fn add_submodules(
        &mut self,
        layout: &Layout,
        repo: &RunRepo,
        gateway_port: u16,
    ) -> Result<()> {
        let submodules = repo.served_submodules()?;
        if submodules.is_empty() {
            return Ok(());
        }
        // Unlike a remote helper, `insteadOf` also applies when `git submodule update` clones.
        let gateway = format!("http://127.0.0.1:{gateway_port}");
        let mut config = format!("{LFS_SETTINGS}[http \"{gateway}\"]\n\tproxy =\n");
        for (name, submodule) in submodules {
            config += &format!("[url \"{gateway}/{name}\"]\n");
            for url in [submodule.repo.source().remote.as_str(), &submodule.entry.url] {
                config += &format!("\tinsteadOf = {}\n", quoted(url));
            }
        }
        let (system, path) =
            (layout.etc.join("gitconfig"), layout.etc.join("gitconfig.submodules"));
        for file in self.files.iter_mut().filter(|file| file.path == system) {
            file.content.extend(include_for(layout, ".git/**/modules/", &path).bytes());
        }
        self.files.push(SandboxFile { path, content: config.into(), executable: false });
        Ok(())
    }
}

/// Returns a section that includes `path` for the git directories that match `pattern`, which is
/// relative to the project.
fn include_for(layout: &Layout, pattern: &str, path: &Path) -> String {
    let condition = quoted(&format!("gitdir:{}/{pattern}", layout.project.display()));
    format!("[includeIf {condition}]\n\tpath = {}\n", quoted(&path.to_string_lossy()))
}

fn ignore_rule(path: &RepoPath) -> String {
    let mut rule = String::from("/");
    for c in path.as_str().chars() {
        if "\\*?[ ".contains(c) {
            rule.push('\\');
        }
        rule.push(if c == '\n' { '?' } else { c });
    }
    rule + "\n"
}
