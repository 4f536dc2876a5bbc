//! Takes an admitted run to a living sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::ExposeSecret;
use stowbox_egress::{Masker, Secret};
use stowbox_files::Root;
use stowbox_git::{Layout, SandboxConfig};
use stowbox_sandbox::{Bind, Command, File, Launcher, Sandbox, Spec, Stdio, USER_HOME, USER_NAME};

use super::admit::Prepared;
use super::agent::Agent;
use super::checkpoints::{self, Checkpoints};
use super::network::{GATEWAY_PORT, Network};
use super::{Keeper, project, setup};
use crate::error::Result;
use crate::injection;
use crate::request::Terminal;
use crate::run::Run;

const PATH: &str = "/opt/stowbox/bin:/home/user/.local/bin:\
                    /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A sandbox that is up, with all that its commands need.
pub(super) struct Live {
    pub(super) sandbox: Sandbox,
    pub(super) network: Network,
    pub(super) checkpoints: Checkpoints,
    pub(super) masker: Masker,
    pub(super) agent: Option<Agent>,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
}

impl Live {
    /// Describes `argv` with the sandbox's variables and working directory.
    pub(super) fn command(&self, argv: Vec<String>, terminal: Option<&Terminal>) -> Command {
        let mut env = self.env.clone();
        env.extend(terminal.map(|terminal| ("TERM".into(), terminal.kind.clone())));
        let stdio = terminal.map_or(Stdio::Pipes, |terminal| Stdio::Terminal(terminal.size));
        Command { argv, env, cwd: self.cwd.clone(), stdio }
    }

    /// Stops what serves the sandbox from outside.
    pub(super) fn close(&self, run: &Run) {
        self.network.close(run);
        self.checkpoints.close();
    }
}

/// What the parts of a keeper each want in a sandbox that is about to start.
pub(super) struct Furnishing {
    pub(super) spec: Spec,
    /// Variables for every process. The user's own are laid over these.
    pub(super) env: BTreeMap<String, String>,
    /// What the proxy adds to requests.
    pub(super) secrets: Vec<Secret>,
}

pub(super) fn start(
    keeper: &Arc<Keeper>,
    launcher: Launcher,
    prepared: Prepared,
) -> Result<Arc<Live>> {
    let run = &keeper.run;
    let project = project::prepare(keeper)?;
    let cwd = project::working_directory(run, run.request.workdir.as_deref())?;
    let mut furnishing =
        Furnishing { spec: layout(run), env: base_variables(run), secrets: Vec::new() };
    furnishing.spec.binds.extend(project.binds);
    setup::furnish(keeper, &mut furnishing)?;

    injection::link_project(run)?;
    let agent = prepared
        .model_credential
        .map(|credential| Agent::prepare(keeper, credential))
        .transpose()?;
    if let Some(agent) = &agent {
        injection::apply(run, &agent.plan)?;
        agent.furnish(&mut furnishing.spec);
        furnishing.secrets.push(agent.secret.clone());
    }

    let Furnishing { mut spec, mut env, secrets } = furnishing;
    let (network, proxy) = Network::new(keeper, secrets)?;
    let policy = run.policy()?;
    let injected: Vec<_> = policy.injected.iter().map(|file| file.path.clone()).collect();
    let gateway_port = project.repo.is_some().then_some(GATEWAY_PORT);
    let git =
        SandboxConfig::new(&Layout::default(), &run.request.identity()?, gateway_port, &injected);
    spec.files.extend(proxy.files.into_iter().map(|(path, text)| File::new(path, text)));
    spec.files.extend(git.files.into_iter().map(|file| File {
        path: file.path,
        content: file.content,
        executable: file.executable,
    }));
    env.extend(proxy.variables.into_iter().chain(git.env).chain(run.request.env.clone()));

    let sandbox = run.launch(launcher, spec)?;
    let masker = Masker::new(policy.secrets.iter().map(|token| ("token", token.expose_secret())))?;
    network.listen(&sandbox, project.repo.as_ref().map(|repo| (repo, policy)))?;
    let checkpoints = Checkpoints::new(sandbox.guest_pid());
    let live = Arc::new(Live { sandbox, network, checkpoints, masker, agent, env, cwd });
    keeper.go_live(&live).inspect_err(|_| live.close(run))?;
    checkpoints::start_background_work(keeper);
    Ok(live)
}

/// The folders that every sandbox has, and the user's own mounts.
fn layout(run: &Run) -> Spec {
    let mut spec = Spec::host_image();
    spec.binds.extend(
        Root::ALL.map(|root| Bind::new(run.workspace.folder(root), root.mount_point(), true)),
    );
    let mounts = run.request.mounts.iter();
    spec.binds.extend(mounts.map(|mount| Bind::new(&mount.source, &mount.target, mount.writable)));
    spec.folders.extend(["/inbox", "/opt/skills", "/opt/stowbox/bin"].map(PathBuf::from));
    spec.links.push(("/outbox".into(), "/data/outbox".into()));
    spec
}

/// The environment is built from nothing: none of the caller's gets in unasked.
fn base_variables(run: &Run) -> BTreeMap<String, String> {
    let branch = run.read(|entry| entry.record.branch.clone());
    let fixed = [
        ("PATH", PATH),
        ("HOME", USER_HOME),
        ("USER", USER_NAME),
        ("LOGNAME", USER_NAME),
        ("SHELL", stowbox_sandbox::login_shell()),
        ("LANG", "C.UTF-8"),
        ("STOWBOX_ID", run.id.as_str()),
    ];
    let branch = branch.as_ref().map(|branch| ("STOWBOX_BRANCH", branch.as_str()));
    fixed
        .into_iter()
        .chain(branch)
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}
