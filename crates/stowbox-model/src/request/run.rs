//! A whole request, and the rules that span its parts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stowbox_git::BranchName;

use super::git::GitSpec;
use super::internal::Internal;
use super::job::JobSpec;
use super::process::check_process;
use super::rules::refuse_first;
use super::sandbox::SandboxSpec;
use crate::error::Result;
use crate::names::RunId;
use crate::trigger::Trigger;

/// A sandbox to make, and the job, if any, that it is for.
///
/// It is stored and sent as one flat object, so no two parts may share a field's name.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunRequest {
    /// What runs.
    #[serde(flatten)]
    pub job: JobSpec,
    /// The repository, and how the work is delivered.
    #[serde(flatten)]
    pub git: GitSpec,
    /// Where it runs.
    #[serde(flatten)]
    pub sandbox: SandboxSpec,
    /// What the engine adds.
    #[serde(flatten)]
    pub internal: Internal,
}

impl RunRequest {
    /// Returns the stored secrets that the sandbox, its setup or its MCP servers get.
    pub fn secret_names(&self) -> BTreeSet<String> {
        let SandboxSpec { secrets, setup_secrets, env, .. } = &self.sandbox;
        let mut referred = self.job.agent_settings.mcp_references();
        referred.retain(|name| !env.contains_key(name));
        secrets.iter().chain(setup_secrets).cloned().chain(referred).collect()
    }

    /// Refuses what makes no sense, without looking at the machine.
    pub fn check(&self, is_on_terminal: bool) -> Result<()> {
        let Self { job, git, sandbox, internal } = self;
        job.validate(!is_on_terminal && !internal.lineage.is_follow_up())?;
        refuse_first(&[
            (
                git.read_only && internal.lineage.is_attempt,
                "--read-only leaves no attempt to choose",
            ),
            (git.read_only && sandbox.sync.is_some(), "--read-only cannot hold `sync` back"),
        ])?;
        git.validate(sandbox.dir.is_some())?;
        sandbox.validate(internal.lineage.is_workspace_unnamed)?;
        check_process(&job.command, &sandbox.env, sandbox.workdir.as_deref())
    }

    /// Works on `repo`, or in `dir`, in place of the repository that the settings name.
    ///
    /// What they say about that one is dropped: its forge's token must not go to another host.
    pub fn work_on(&mut self, repo: Option<String>, dir: Option<PathBuf>) {
        let Self { git, sandbox, .. } = self;
        if dir.is_some() || (repo.is_some() && git.repo.is_some() && repo != git.repo) {
            (git.repo, git.base, git.base_in_file, git.forge) = (None, None, None, None);
            git.forge_url = None;
        }
        (git.repo, sandbox.dir) = (repo.or(git.repo.take()), dir.or(sandbox.dir.take()));
        if !self.has_git() {
            (self.git.base, self.git.depth, self.git.only) = (None, None, Vec::new());
        }
    }

    /// Keeps only the project, the store, the image and the limits.
    pub fn bare(self) -> Self {
        let SandboxSpec { project, store, keep, image, home_tools, limits, timeout, .. } =
            self.sandbox;
        let rest = SandboxSpec::default();
        let sandbox =
            SandboxSpec { project, store, keep, image, home_tools, limits, timeout, ..rest };
        Self { sandbox, ..Self::default() }
    }

    /// Makes the job a command. The settings' check is for agents, so it is dropped. A follow-up
    /// keeps the check that its branch last had.
    pub fn run_command(&mut self, command: Vec<String>) {
        self.job.check.take_if(|_| self.internal.lineage.continues.is_none());
        (self.job.command, self.job.agent, self.job.resume) = (command, None, None);
    }

    /// Returns the files and folders of the host that the sandbox is to see.
    pub fn host_paths(&self) -> impl Iterator<Item = &Path> {
        let SandboxSpec { dir, home, mounts, .. } = &self.sandbox;
        let mounts = mounts.iter().filter_map(|mount| mount.host_path());
        dir.iter().chain(home).chain(&self.job.attach).chain(mounts).map(PathBuf::as_path)
    }

    /// Says whether the sandbox ends when a job does.
    pub fn has_job(&self) -> bool {
        !self.job.command.is_empty() || self.job.agent.is_some()
    }

    /// Returns what may be stored in the clear.
    pub fn without_variables(&self) -> Self {
        let mut clear = self.clone();
        clear.sandbox.env.clear();
        clear.job.attachments.clear();
        clear.internal.trigger = clear.internal.trigger.map(|_| Trigger::default());
        clear.internal.e2b.iter_mut().for_each(|e2b| e2b.headers.clear());
        clear
    }

    /// Says whether the project may be a git repository.
    pub fn has_git(&self) -> bool {
        self.git.repo.is_some() || self.sandbox.dir.is_some()
    }

    /// Says whether finishing the run may take the caller's credentials.
    pub fn needs_credentials(&self) -> bool {
        let SandboxSpec { store, sync, .. } = &self.sandbox;
        self.has_git() || store.is_some() || sync.is_some() || self.job.on_finish.is_some()
    }

    /// Returns the task if it may be published. A command's is a title, but an agent's is a prompt.
    pub fn public_task(&self) -> Option<&str> {
        self.job.task.as_deref().filter(|task| self.job.agent.is_none() && !task.trim().is_empty())
    }

    /// Returns a branch for the run `id`. A prompt is private, so an agent's is named by the id alone.
    pub fn new_branch(&self, id: &RunId, mask: impl Fn(&str) -> String) -> BranchName {
        match self.job.agent {
            Some(_) => BranchName::for_task("run", id.as_str()),
            None => BranchName::for_task(&mask(&self.title()), &id.as_str()[..4]),
        }
    }

    /// Returns the task, or a title in its place. A command's arguments may be private.
    pub fn title(&self) -> String {
        let program = self.job.command.first().and_then(|program| program.rsplit('/').next());
        match self.job.task.as_deref().filter(|task| !task.trim().is_empty()) {
            Some(task) => task.to_owned(),
            None if self.internal.lineage.continues.is_some() => "Follow up on the review".into(),
            None => format!("Changes from {}", program.unwrap_or("a sandbox")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    /// A request in the form that version 0.1.0 stores and sends.
    const RELEASED: &str = r#"{"command":["make","test"],"agent":"codex","agent_settings":{
        "name":null,"version":null,"model":null,"settings":{"a":[1,-2,0.5]},"scope":"home",
        "system_prompt":null,"instructions":null,"skills":[],"commands":[],"scripts":[],
        "stored":null,"mcp":{}},"model":"large","task":"Fix it","resume":{"session":"ab12"},
        "attach":["/a"],"lease":{"volumes":[["/v","/mnt"]],"addresses":{"deny":[],"allow":[]},
        "headers":[],"frozen_at_deadline":{"secs":9,"nanos":0}},"mail":null,"attachments":[],
        "lineage":{"continues":"7903b5c1a960","is_attempt":true,"is_workspace_unnamed":false,
        "keeps_empty_workspace":false},"check":"make","check_retries":3,"max_tokens":1000,
        "on_finish":"true","repo":"/r","base":"main","depth":5,"branch":"work","only":["docs"],
        "allow_ci_changes":true,"no_push":true,"no_pr":true,"draft":true,"forge":"gitea",
        "git_name":"Zoë","git_email":"zoe@example.test","project":"shop","labels":{"1":"b"},
        "confinement":null,"store":"/s","sync":"s3://b/p","setup":{"commands":["make deps"]},
        "workspace":"shop","rm":true,"keep":{"secs":315360000,"nanos":0},"dir":"/d",
        "workdir":"web","home":"/h","image":"debian:12","home_tools":["nvm"],
        "mounts":[{"source":"/m","target":"/mnt","writable":true}],"user":"root",
        "allow":["a.test"],"allow_registries":true,"publish":[{"host_port":0,"port":80}],
        "secrets":["KEY"],"env":{"A":"1"},"limits":{"memory":1073741824,"cpus":1.5,"pids":null,
        "disk":null,"idle_timeout":null,"max_log":null,"min_free":null},
        "timeout":{"secs":60,"nanos":0}}"#;

    #[test]
    fn a_released_request_is_read_whole_and_written_back_the_same() {
        let request: RunRequest = serde_json::from_str(RELEASED).unwrap();
        let written = json!(request);
        for (key, value) in serde_json::from_str::<Map<String, Value>>(RELEASED).unwrap() {
            assert_eq!(written.get(&key), Some(&value), "{key}");
        }
    }

    #[test]
    fn a_missing_field_has_its_default() {
        let request: RunRequest = serde_json::from_str("{}").unwrap();
        assert_eq!(json!(request), json!(RunRequest::default()));
    }

    #[test]
    fn no_two_parts_share_a_key() {
        let keys = |value: Value| value.as_object().unwrap().len();
        let whole = RunRequest::default();
        let parts =
            [json!(whole.job), json!(whole.git), json!(whole.sandbox), json!(whole.internal)];
        assert_eq!(parts.map(keys).iter().sum::<usize>(), keys(json!(whole)));
    }
}
