//! The rules that a request must meet.

use std::fs;
use std::path::{Path, PathBuf};

use super::RunRequest;
use super::process::check_process;
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::Home;
use crate::images::Naming;

pub(super) const REPO_OR_DIR: &str = "--repo clones and --dir works in place: give one";

impl RunRequest {
    /// Refuses what makes no sense, without looking at the machine.
    pub(crate) fn check(&self, is_on_terminal: bool) -> Result<()> {
        let needs_task =
            self.agent.is_some() && !is_on_terminal && self.lineage.continues.is_none();
        let has_task = self.task.as_ref().is_some_and(|task| !task.trim().is_empty());
        let has_git = self.has_git();
        let faults = [
            (
                self.agent.is_some() && !self.command.is_empty(),
                "give an agent or a command, not both",
            ),
            (needs_task && !has_task, "the agent needs a task, unless it is on a terminal"),
            (self.max_tokens == 0, "--max-tokens must be more than zero"),
            (
                self.depth.is_some() && self.repo.is_none() && self.dir.is_none(),
                "--depth needs --repo",
            ),
            (self.repo.is_some() && self.dir.is_some(), REPO_OR_DIR),
            (self.base.is_some() && self.repo.is_none(), "--base needs --repo"),
            (self.branch.is_some() && !has_git, "--branch needs --repo or --dir"),
            (!self.only.is_empty() && !has_git, "--only needs --repo or --dir"),
            (
                self.rm && self.workspace.is_some() && !self.lineage.is_workspace_unnamed,
                "--rm deletes only an unnamed workspace: leave out -w",
            ),
            (
                self.labels.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
                    > 64 << 10,
                "the labels may take at most 64 KiB",
            ),
            (self.timeout.is_zero(), "the timeout must be longer than zero"),
        ];
        if let Some((_, fault)) = faults.iter().find(|(is_at_fault, _)| *is_at_fault) {
            return Err(Error::invalid(fault));
        }
        self.project.as_deref().map(crate::settings::check_project_name).transpose()?;
        check_process(&self.command, &self.env, self.workdir.as_deref())
    }

    /// Makes the paths canonical, and the folders that are made on demand.
    pub(crate) fn resolve_paths(&mut self, cwd: &Path, home: &Home) -> Result<()> {
        // A run may have waited in a queue since its paths were judged.
        let bounds = self.confinement.clone();
        let check = |path: &Path| bounds.iter().try_for_each(|bounds| bounds.check_path(path));
        let resolve = |flag: &str, path: &mut PathBuf, is_made: bool| {
            let action = format!("use {} for {flag}", path.display());
            *path = cwd.join(&*path);
            if is_made {
                check(path)?;
                fs::create_dir_all(&*path).cannot(&action)?;
            }
            *path = fs::canonicalize(&*path).cannot(&action)?;
            check(path)?;
            if path.starts_with(home.path()) {
                return Err(Error::invalid(format_args!(
                    "cannot {action}: it is part of STOWBOX_HOME"
                )));
            }
            Ok(())
        };
        self.mounts
            .iter_mut()
            .filter(|mount| mount.workspace().is_none())
            .try_for_each(|mount| resolve("--mount", &mut mount.source, false))?;
        for path in &mut self.only {
            *path = path
                .without_pattern()
                .map_err(|error| Error { kind: ErrorKind::Invalid, ..error.into() })?;
        }
        self.attach.iter_mut().try_for_each(|path| resolve("--attach", path, false))?;
        if let Some(path) = self.image.as_deref().and_then(|name| Naming::of(name).path()) {
            let mut path = path.to_owned();
            resolve("--image", &mut path, false)?;
            self.image = Some(path.to_string_lossy().into_owned());
        }
        let folders = [&mut self.store, &mut self.sync].into_iter().flatten();
        for folder in folders.filter(|place| !place.contains("://")) {
            *folder = cwd.join(&*folder).to_string_lossy().into_owned();
        }
        self.dir.iter_mut().try_for_each(|dir| resolve("--dir", dir, true))?;
        self.home.iter_mut().try_for_each(|home| resolve("--home", home, true))
    }
}
