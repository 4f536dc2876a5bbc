//! Finds and runs programs of the host, and describes how an install is mounted.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{fs, io};

use crate::{EnvVars, lock};

/// A host file or folder that must appear inside, read-only.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentMount {
    /// The path on the host.
    pub source: PathBuf,
    /// The path inside.
    pub target: PathBuf,
}

/// Runs `command`, and kills it if it outlasts `timeout`.
pub(super) fn run(command: &mut Command, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let mut child = command.spawn()?;
    let status = lock::poll(timeout, || child.try_wait())?;
    if status.is_none() {
        child.kill()?;
        child.wait()?;
    }
    Ok(status)
}

/// Every program called `name` on PATH. Relative entries could be an agent's, so they are skipped.
pub(super) fn on_path(name: &str, env: &EnvVars) -> impl Iterator<Item = PathBuf> {
    let folders = env.get("PATH").into_iter().flat_map(|path| path.split(':'));
    folders.map(move |folder| Path::new(folder).join(name)).filter(|path| {
        let runs = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        path.is_absolute() && path.metadata().is_ok_and(runs)
    })
}
