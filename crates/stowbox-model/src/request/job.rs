//! What runs in a sandbox: a command or an agent, and its check.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stowbox_agents::AgentKind;

use super::rules::refuse_first;
use super::upload::Upload;
use crate::agent_settings::AgentSettings;
use crate::error::Result;

/// The job of a run. With no command and no agent, the sandbox has none.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    /// The job, if it is a command.
    pub command: Vec<String>,
    /// The agent, if the job is its `task`.
    pub agent: Option<AgentKind>,
    /// How agents are set up.
    pub agent_settings: AgentSettings,
    /// The agent's model, in place of the workspace's choice and the settings'.
    pub model: Option<String>,
    /// What is to be done. A command's names the branch, the commit and the pull request.
    pub task: Option<String>,
    /// The conversation to continue.
    pub resume: Option<Resume>,
    /// Host files and folders to show in `/inbox/attachments`.
    pub attach: Vec<PathBuf>,
    /// Further files to show there. They are not stored with the run.
    pub attachments: Vec<Upload>,
    /// A shell command that must pass when the job has ended.
    pub check: Option<String>,
    /// No option gave `check`, so a follow-up takes it from the settings again.
    pub is_check_from_settings: bool,
    /// How many more turns an agent gets to make the check pass.
    pub check_retries: u32,
    /// The most tokens that may be spent on the model.
    pub max_tokens: u64,
    /// A shell command to run on the host, with the finished run's record on its stdin.
    pub on_finish: Option<String>,
    /// The folder of the `stowbox.toml` that sets it, if one does.
    pub on_finish_folder: Option<PathBuf>,
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            agent: None,
            agent_settings: AgentSettings::default(),
            model: None,
            task: None,
            resume: None,
            attach: Vec::new(),
            attachments: Vec::new(),
            check: None,
            is_check_from_settings: false,
            check_retries: 2,
            max_tokens: 5_000_000,
            on_finish: None,
            on_finish_folder: None,
        }
    }
}

impl JobSpec {
    pub(super) fn validate(&self, needs_task: bool) -> Result<()> {
        let has_agent = self.agent.is_some();
        let has_task = self.task.as_ref().is_some_and(|task| !task.trim().is_empty());
        refuse_first(&[
            (has_agent && !self.command.is_empty(), "give an agent or a command, not both"),
            (
                has_agent && needs_task && !has_task,
                "the agent needs a task, unless it is on a terminal",
            ),
            (self.max_tokens == 0, "--max-tokens must be more than zero"),
        ])
    }
}

/// Which of a workspace's conversations an agent continues.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resume {
    /// The one that was last written to.
    Latest,
    /// The one with this hash or id.
    Session(String),
}
