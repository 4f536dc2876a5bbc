//! Takes an admitted run to a living sandbox.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use stowbox_egress::{Masker, Secret};
use stowbox_files::Root;
use stowbox_git::RunRepo;
use stowbox_sandbox::{
    Account, Bind, Command, Launcher, Sandbox, Spec, Stdio, USER_HOME, USER_NAME,
};
use stowbox_util::lock;

use super::agent::Timeline;
use super::checkpoints::{self, Checkpoints};
use super::image::{self, System};
use super::inside::{self, set_user_name};
use super::limits::{self, Warden};
use super::network::Network;
use super::superuser::{self, Superuser};
use super::{Keeper, configure, ports, project, sandbox_api, secrets, setup};
use crate::config::host_paths;
use crate::model::error::{Attempt, Result};
use crate::model::request::{Terminal, User};
use crate::run::git_sandbox::TMP;
use crate::run::handle::Run;
use crate::run::workspace::Workspace;
use crate::run::{git_credentials, injection};
use crate::state::home::make_folder;

/// A sandbox that is up, with all that its commands need.
pub(super) struct Live {
    pub(super) sandbox: Sandbox,
    pub(super) network: Network,
    pub(super) checkpoints: Checkpoints,
    pub(super) timeline: Timeline,
    pub(super) warden: Warden,
    pub(super) residents: sandbox_api::Residents,
    pub(super) superuser: Superuser,
    pub(super) setup: setup::Prepared,
    pub(super) masker: Masker,
    pub(super) repo: Option<RunRepo>,
    /// The user's own variables and secrets, which win over stowbox's.
    pub(super) project_env: BTreeMap<String, String>,
    pub(super) own_env: Mutex<BTreeMap<String, String>>,
    cwd: PathBuf,
    user: User,
    _image: Option<stowbox_image::LockedImage>,
}

impl Live {
    /// Describes `argv` with the sandbox's user, variables and working directory.
    pub(super) fn command(&self, argv: Vec<String>, terminal: Option<&Terminal>) -> Command {
        self.command_as(None, argv, terminal)
    }

    /// The same, for another user if one is given.
    pub(super) fn command_as(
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
        setup::finish_variables(&mut env);
        if is_root {
            self.superuser.prepare(&self.sandbox).add_defaults(&mut env);
        }
        let account = if is_root { Account::ROOT } else { Account::USER };
        let stdio = terminal.map_or(Stdio::Pipes, |terminal| Stdio::Terminal(terminal.size));
        Command { argv, env, cwd: self.cwd.clone(), stdio, account }
    }

    /// Returns the best shell that the sandbox has.
    pub(super) fn shell(&self) -> String {
        lock(&self.own_env).get("SHELL").cloned().unwrap_or_default()
    }

    /// Stops what serves the sandbox from outside.
    pub(super) fn close(&self, keeper: &Keeper) {
        self.network.close(&keeper.run);
        self.timeline.attach_conversations(keeper, self);
        self.checkpoints.close();
        keeper.run.amend(|entry| entry.record.warnings.extend(self.superuser.warning()));
        self.warden.close(&keeper.run);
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

pub(super) fn start(keeper: &Arc<Keeper>, launcher: Launcher) -> Result<Arc<Live>> {
    let run = &keeper.run;
    ports::publish(keeper)?;
    let project = project::prepare(run, &|note| keeper.client.note(note))?;
    let cwd = project::working_directory(run, run.request.sandbox.workdir.as_deref())?;
    // Programs that were written for E2B work in the home, and take its names for their own files.
    let furnishes_home = run.request.internal.e2b.is_none();
    if furnishes_home {
        injection::link_project(run)?;
    }

    let System { spec, variables, image } = image::prepare(keeper)?;
    let (spec, env) = (layout(keeper, spec)?, base_variables(run, variables));
    let mut furnishing = Furnishing { spec, env, secrets: Vec::new() };
    furnishing.spec.binds.extend(project.binds);
    inside::furnish(keeper, &mut furnishing.spec);
    sandbox_api::furnish(run, &mut furnishing.spec);
    let superuser = Superuser::furnish(keeper, &mut furnishing.spec);
    let mut project_env = secrets::furnish(run, &mut furnishing)?;
    project_env.extend(run.request.sandbox.env.clone());
    let setup = setup::furnish(run, project.repo.as_ref(), &mut furnishing, &mut project_env)?;

    let Furnishing { mut spec, mut env, secrets } = furnishing;
    let network = Network::new(keeper, secrets)?;
    let variables = setup.early_variables(&project_env);
    let plan = configure::plan_without_agent(run, &variables)?.filter(|_| furnishes_home);
    let files = configure::inject(run, plan.as_ref(), &network, project.repo.as_ref(), &mut env)?;
    spec.files.extend(files);
    spec.binds.extend(git_credentials::covers_of(run, Root::Home, &spec.binds)?);

    host_paths::prepare_binds(&run.home, &run.id, &run.request, &mut spec.binds)?;
    let warden = Warden::prepare(keeper, &mut spec)?;
    superuser::lend_ids(run, &mut spec);
    let sandbox = run.launch(launcher, spec)?;
    if !keeper.guest.capabilities().can_mount {
        // Its folders' entries were moved into place, which is no work of the run's.
        project::renew_mark(run)?;
        warden.count_from_now();
    }
    setup.start(&sandbox)?;
    network.listen(&sandbox)?;
    if let Some(repo) = &project.repo {
        network.serve_git(&sandbox, repo, run.policy()?)?;
    }
    inside::listen(keeper, &sandbox)?;
    let live = Arc::new(Live {
        checkpoints: Checkpoints::new(sandbox.proc_folder()),
        timeline: Timeline::default(),
        residents: sandbox_api::Residents::default(),
        masker: run.masker()?,
        repo: project.repo,
        own_env: Mutex::new(env),
        sandbox,
        network,
        warden,
        superuser,
        setup,
        user: run.request.sandbox.user,
        project_env,
        cwd,
        _image: image,
    });
    sandbox_api::start(keeper, &live)?;
    keeper.go_live(&live).inspect_err(|_| live.close(keeper))?;
    checkpoints::start_background_work(keeper);
    limits::start_watch(keeper);
    Ok(live)
}

/// The folders that every sandbox has, and the user's own mounts.
fn layout(keeper: &Keeper, mut spec: Spec) -> Result<Spec> {
    let run = &keeper.run;
    spec.binds.extend(
        Root::ALL.map(|root| Bind::new(run.workspace.folder(root), root.mount_point(), true)),
    );
    let mounts = run.request.sandbox.mounts.iter();
    spec.binds.extend(mounts.map(|mount| {
        let project = |name| Workspace::new(&run.home, name).folder(Root::Project);
        let source = mount.workspace().map_or_else(|| mount.source.clone(), project);
        Bind::new(source, &mount.target, mount.writable)
    }));
    spec.folders.push("/opt/skills".into());
    // On the disk it outlasts a killed keeper, so a working tree there can still be rescued.
    let tmp = run.home.scratch(&run.id).join(TMP);
    (make_folder(&tmp).and_then(|()| fs::set_permissions(&tmp, Permissions::from_mode(0o1777))))
        .cannot("make the sandbox's /tmp")?;
    spec.binds.insert(0, Bind::new(tmp, "/tmp", true));
    if keeper.guest.capabilities().can_mount {
        spec.links.push(("/outbox".into(), "/data/outbox".into()));
    }
    Ok(spec)
}

/// The environment is built from nothing: none of the caller's gets in unasked.
fn base_variables(run: &Run, mut env: BTreeMap<String, String>) -> BTreeMap<String, String> {
    env.entry("LANG".into()).or_insert("C.UTF-8".into());
    let branch = run.read(|entry| entry.record.branch.clone());
    let fixed = [
        ("HOME", USER_HOME),
        ("USER", USER_NAME),
        ("LOGNAME", USER_NAME),
        ("STOWBOX_ID", run.id.as_str()),
    ];
    let branch = branch.as_ref().map(|branch| ("STOWBOX_BRANCH", branch.as_str()));
    env.extend(fixed.into_iter().chain(branch).map(|(name, value)| (name.into(), value.into())));
    env
}
