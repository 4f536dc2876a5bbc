//! The rules that a request must meet.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::RunRequest;
use super::process::check_process;
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::Home;
use crate::host_paths;
use crate::images::Naming;
use crate::variables::Variables;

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

    /// Returns where `on_finish` starts: at the settings file that was found from `cwd`, or else there.
    ///
    /// It is `/` if any sandbox could write there: `make notify` would then run an agent's code.
    pub(crate) fn on_finish_start<'a>(&'a self, home: &Home, cwd: &'a Path) -> &'a Path {
        let found = self.on_finish_folder.as_deref().filter(|folder| cwd.starts_with(folder));
        let start = found.unwrap_or(cwd);
        let overlaps = |folder: &Path| start.starts_with(folder) || folder.starts_with(start);
        let is_exposed =
            self.writable_paths().any(overlaps) || host_paths::has_had_sandbox(home, start);
        if is_exposed || !start.is_dir() { Path::new("/") } else { start }
    }

    /// Refuses an `on_finish` that names what a sandbox could have written.
    pub(crate) fn check_on_finish(
        &self,
        home: &Home,
        cwd: &Path,
        variables: &Variables,
    ) -> Result<()> {
        let Some(command) = &self.on_finish else { return Ok(()) };
        host_paths::check_command(home, command, self.on_finish_start(home, cwd), variables)
    }

    /// Makes the paths canonical, and the folders that are made on demand.
    pub(crate) fn resolve_paths(&mut self, cwd: &Path, home: &Home) -> Result<()> {
        // A run may have waited in a queue since its paths were judged.
        let bounds = self.confinement.clone();
        let check = |flag: &str, path: &Path| match &bounds {
            // It may be the project's own image.
            Some(bounds) if flag == "--image" => bounds.of_all_projects().check_path(path),
            Some(bounds) => bounds.check_path(path),
            None => Ok(()),
        };
        let resolve = |flag: &str, path: &mut PathBuf, is_made: bool| {
            let action = format!("use {} for {flag}", path.display());
            *path = host_paths::resolve(home, &cwd.join(&*path))?;
            check(flag, path)?;
            if is_made {
                fs::create_dir_all(&*path).cannot(&action)?;
            }
            fs::metadata(&*path).cannot(&action)?;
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
        for path in self.only.iter_mut().chain(&mut self.allow_secrets_in) {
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
        let mut places = self.store.iter().chain(&self.sync);
        places.try_for_each(|place| host_paths::check_location(home, cwd, place))?;
        self.agent_settings.check_paths(home)?;
        let folders = [&mut self.store, &mut self.sync].into_iter().flatten();
        for folder in folders.filter(|place| !place.contains("://")) {
            *folder = cwd.join(&*folder).to_string_lossy().into_owned();
        }
        self.dir.iter_mut().try_for_each(|dir| resolve("--dir", dir, true))?;
        self.dir.iter().try_for_each(|dir| host_paths::check_checkout(home, dir))?;
        self.home.iter_mut().try_for_each(|home| resolve("--home", home, true))
    }
}
