//! Git's configuration inside a sandbox.
//!
//! All of it is system configuration, so the user's own `~/.gitconfig` wins over it, and the
//! workspace keeps no trace of the gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::gitdir::quoted;
use crate::{Identity, RepoPath};

/// Where things are inside a sandbox. The default is stowbox's own layout.
#[derive(Debug, Clone)]
pub struct Layout {
    /// The project: `/workspace`.
    pub project: PathBuf,
    /// The folder for configuration files: `/etc`.
    pub etc: PathBuf,
    /// A folder on `PATH`: `/opt/stowbox/bin`.
    pub bin: PathBuf,
    /// A free path, under which a run in place mounts what it borrows: `/opt/stowbox/git`.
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
    /// With a `gateway_port`, the project's `origin` leads to that port on 127.0.0.1. The `injected`
    /// paths are hidden from the project's `git status`.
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

        let mut project = String::new();
        if let Some(port) = gateway_port {
            // With `vcs`, git hands the remote to a helper and goes on showing its real URL.
            project += "[remote \"origin\"]\n\tvcs = stowbox\n\
                        [push]\n\tdefault = current\n\tautoSetupRemote = true\n";
            let url = format!("http://127.0.0.1:{port}/origin.git");
            let helper =
                format!("#!/bin/sh\nno_proxy='*' NO_PROXY='*' exec git remote-http \"$1\" {url}\n");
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
                let condition = quoted(&format!("gitdir:{}/{git_dir}", layout.project.display()));
                system += &format!(
                    "[includeIf {condition}]\n\tpath = {}\n",
                    quoted(&path.to_string_lossy())
                );
            }
            add(&path, project, false);
        }

        let path = layout.etc.join("gitconfig");
        add(&path, system, false);
        // A git that was built under /usr/local looks elsewhere by default.
        let env = [("GIT_CONFIG_SYSTEM".to_owned(), path.to_string_lossy().into_owned())].into();
        Self { files, env }
    }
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
