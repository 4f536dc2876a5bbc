//! A sandbox that has started, with the parts that serve it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use stowbox_agents::InjectionPlan;
use stowbox_egress::Masker;
use stowbox_git::RunRepo;
use stowbox_model::error::Result;
use stowbox_model::request::{Terminal, User};
use stowbox_sandbox::{Account, Command, Sandbox, Stdio};
use stowbox_util::lock;

use super::checkpoints::Checkpoints;
use super::configure;
use super::monitor::ResourceMonitor;
use super::network::Network;
use super::setup_plan::PreparedSetup;
use super::superuser::Superuser;
use super::timeline::Timeline;
use crate::keeper::inside::sudo::set_user_name;
use crate::run::handle::Run;

/// A sandbox that is up, with all that its commands need.
pub(crate) struct RunningSandbox {
    pub(crate) sandbox: Sandbox,
    pub(crate) network: Network,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) timeline: Timeline,
    pub(crate) monitor: Arc<ResourceMonitor>,
    pub(crate) superuser: Superuser,
    pub(crate) setup: PreparedSetup,
    pub(crate) masker: Masker,
    pub(crate) repo: Option<RunRepo>,
    /// The user's own variables and secrets, which win over stowbox's.
    pub(crate) project_env: BTreeMap<String, String>,
    pub(crate) own_env: Mutex<BTreeMap<String, String>>,
    /// Its programs and libraries are not the keeper's own.
    pub(crate) is_on_image: bool,
    pub(crate) cwd: PathBuf,
    pub(crate) user: User,
    pub(crate) _image: Option<stowbox_image::LockedImage>,
}

impl RunningSandbox {
    /// Describes `argv` with the sandbox's user, variables and working directory.
    pub(crate) fn command(&self, argv: Vec<String>, terminal: Option<&Terminal>) -> Command {
        self.command_as(None, argv, terminal)
    }

    /// Like `command`, for another user if one is given.
    pub(crate) fn command_as(
        &self,
        user: Option<User>,
        argv: Vec<String>,
        terminal: Option<&Terminal>,
    ) -> Command {
        let is_root = user.unwrap_or(self.user) == User::Root;
        let mut env = lock(&self.own_env).clone();
        if is_root {
            set_user_name(&mut env, "root");
        }
        env.extend(terminal.map(|terminal| ("TERM".into(), terminal.kind.clone())));
        env.extend(self.project_env.clone());
        finish_variables(&mut env);
        if is_root {
            self.superuser.prepare(&self.sandbox).add_defaults(&mut env);
        }
        let account = if is_root { Account::ROOT } else { Account::USER };
        let stdio = terminal.map_or(Stdio::Pipes, |terminal| Stdio::Terminal(terminal.size));
        Command { argv, env, cwd: self.cwd.clone(), stdio, account }
    }

    /// Returns the best shell that the sandbox has.
    pub(crate) fn shell(&self) -> String {
        lock(&self.own_env).get("SHELL").cloned().unwrap_or_default()
    }

    /// Applies `plan` in place of any earlier one.
    pub(crate) fn inject(&self, run: &Run, plan: Option<&InjectionPlan>) -> Result<()> {
        let (network, repo, env) = (&self.network, self.repo.as_ref(), &self.own_env);
        let files = configure::inject(run, plan, network, repo, self.is_on_image, &mut lock(env))?;
        Ok(self.sandbox.place(files)?)
    }

    /// Writes git's files again, since what they hide has changed.
    pub(crate) fn update_git_files(&self, run: &Run) -> Result<()> {
        let repo = self.repo.as_ref();
        let files = configure::git_files(run, repo, self.is_on_image, &mut lock(&self.own_env))?;
        Ok(self.sandbox.place(files)?)
    }

    /// Stops the network, the checkpoints and the resource monitor.
    pub(crate) fn close(&self, run: &Run) {
        self.network.close(run);
        self.timeline.attach_conversations(run, &self.checkpoints);
        self.checkpoints.close();
        run.amend(|entry| entry.record.warnings.extend(self.superuser.warning()));
        self.monitor.close(run);
    }
}

/// Puts the virtual environment first on `PATH`, whoever set that.
fn finish_variables(env: &mut BTreeMap<String, String>) {
    let Some(programs) = env.get("VIRTUAL_ENV").map(|venv| format!("{venv}/bin:")) else { return };
    if let Some(path) = env.get_mut("PATH").filter(|path| !path.starts_with(&programs)) {
        path.insert_str(0, &programs);
    }
}
