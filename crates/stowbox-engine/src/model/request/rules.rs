//! The rules that a request must meet.

use std::collections::BTreeMap;

use super::RunRequest;
use super::process::check_process;
use crate::model::error::{Error, Result};
use crate::model::names::check_project_name;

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
        self.project.as_deref().map(check_project_name).transpose()?;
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
}
