//! Runs git on a project that an agent has touched, which is safe only inside a sandbox.
//!
//! All output of a git sandbox is untrusted: it is limited in size, parsed strictly, and validated
//! in the run's repository before it goes anywhere.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::process::{LOCAL_TIMEOUT, Process, Runnable, Running};
use crate::{Error, Result};

/// A replacement for git-lfs's filter, which needs no network and reads no settings.
pub(crate) const LFS_FILTER: &str = include_str!("lfs_filter.sh");

/// A fresh sandbox with the host's `/usr`, no network, and the project mounted writable.
///
/// Objects travel in and out as packs, through pipes. One operation starts a dozen commands in it,
/// one after another.
pub trait GitSandbox {
    /// The project's path inside, and the working directory of every command.
    fn project(&self) -> &Path;

    /// A writable folder inside, whose files last from one command to the next.
    fn scratch(&self) -> &Path;

    /// Starts `argv` in [`Self::project`] with `env`, which includes the `PATH` to search.
    fn spawn(&self, argv: &[String], env: &BTreeMap<String, String>) -> io::Result<Process>;

    /// Returns the folders to search for the job's work, by their paths in the job's sandbox.
    fn folders(&self) -> Vec<PathBuf> {
        vec![self.project().to_owned()]
    }

    /// Maps a path in the job's sandbox to this one, if the folder is readable here.
    fn locate(&self, folder: &Path) -> Option<Location> {
        Some(Location { path: folder.to_owned(), is_kept: true })
    }
}

/// Where one of the job's folders is in a git sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// The path inside.
    pub path: PathBuf,
    /// Whether the folder outlasts the run.
    pub is_kept: bool,
}

/// A view of a git sandbox in which a submodule or a worktree is the project.
pub(crate) struct SubProject<'e> {
    outer: &'e dyn GitSandbox,
    project: PathBuf,
}

impl<'e> SubProject<'e> {
    pub(crate) fn new(outer: &'e dyn GitSandbox, path: &str) -> Self {
        Self { outer, project: outer.project().join(path) }
    }
}

impl GitSandbox for SubProject<'_> {
    fn project(&self) -> &Path {
        &self.project
    }

    fn scratch(&self) -> &Path {
        self.outer.scratch()
    }

    fn locate(&self, folder: &Path) -> Option<Location> {
        self.outer.locate(folder)
    }

    fn spawn(&self, argv: &[String], env: &BTreeMap<String, String>) -> io::Result<Process> {
        let enter = ["sh", "-c", r#"cd "$0" && exec "$@""#, &self.project.to_string_lossy()];
        self.outer.spawn(&[&enter.map(String::from), argv].concat(), env)
    }
}

/// One command in a git sandbox.
pub(crate) struct SandboxCommand<'e> {
    sandbox: &'e dyn GitSandbox,
    step: String,
    argv: Vec<String>,
    env: BTreeMap<String, String>,
}

impl<'e> SandboxCommand<'e> {
    /// A git command that runs no hook and reads no configuration but its repository's.
    pub(crate) fn git(sandbox: &'e dyn GitSandbox, args: &[&str]) -> Self {
        let step = format!("git {} in the workspace", args.first().unwrap_or(&""));
        Self::new(sandbox, step).args(["git"]).args(args)
    }

    /// A shell script, which gets its arguments as `$1` and onward.
    pub(crate) fn script(sandbox: &'e dyn GitSandbox, step: &str, script: &str) -> Self {
        Self::new(sandbox, step.to_owned()).args(["sh", "-c", script, "sh"])
    }

    fn new(sandbox: &'e dyn GitSandbox, step: String) -> Self {
        let project = sandbox.project().to_string_lossy();
        let env = [
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("HOME", &sandbox.scratch().to_string_lossy()),
            ("LC_ALL", "C"),
            ("GIT_DIR", &format!("{project}/.git")),
            ("GIT_WORK_TREE", &project),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("LFS_FILTER", LFS_FILTER),
            (
                "GIT_CONFIG_PARAMETERS",
                "'core.hooksPath=/dev/null' 'core.fsmonitor=false' 'commit.gpgSign=false' \
                 'gc.auto=0' 'maintenance.auto=false' 'submodule.recurse=false' \
                 'filter.lfs.clean=set -- clean \"$LFS_GIT_DIR\" %f; eval \"$LFS_FILTER\"' \
                 'filter.lfs.smudge=set -- smudge; eval \"$LFS_FILTER\"'",
            ),
        ];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Self { sandbox, step, argv: Vec::new(), env }
    }

    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub(crate) fn envs<'v>(mut self, vars: impl IntoIterator<Item = (&'v str, &'v str)>) -> Self {
        self.env.extend(vars.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
        self
    }
}

impl Runnable for SandboxCommand<'_> {
    fn start<'a>(self, input: impl Read + 'a) -> Result<Running<'a>> {
        match self.sandbox.spawn(&self.argv, &self.env) {
            Ok(process) => Running::new(self.step, process, input, LOCAL_TIMEOUT, Arc::default()),
            Err(source) => Err(Error::Spawn { program: self.step, source }),
        }
    }
}

/// Runs `from | to`, and reports the failure that came first.
pub(crate) fn pipe(mut from: Running<'_>, to: impl Runnable) -> Result<()> {
    let received = to.run_with(&mut from);
    if let Err(Error::Interrupted { .. } | Error::Spawn { .. }) = received {
        return received.map(drop);
    }
    io::copy(&mut from, &mut io::sink()).map_err(|source| from.interrupted(source))?;
    from.finish()?.success()?;
    received.map(drop)
}
