//! Takes an admitted run to a running sandbox.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use stowbox_files::Root;
use stowbox_model::error::{Cannot, Result};
use stowbox_sandbox::{Bind, Launcher, Spec, USER_HOME, USER_NAME};

use super::control::{guest_requests, ports};
use super::sandbox::builder::SandboxBuilder;
use super::sandbox::checkpoints::Checkpoints;
use super::sandbox::image::{self, Rootfs};
use super::sandbox::monitor::ResourceMonitor;
use super::sandbox::network::Network;
use super::sandbox::superuser::{self, Superuser};
use super::sandbox::timeline::Timeline;
use super::sandbox::{RunningSandbox, configure, program, project, secrets, setup_plan};
use super::sandbox_api::calls::SandboxApi;
use super::sandbox_kind::SandboxCapabilities;
use super::shared::Keeper;
use super::{background, pull};
use crate::config::host_paths;
use crate::run::git_sandbox::TMP;
use crate::run::handle::Run;
use crate::run::workspace::Workspace;
use crate::run::{access, git_credentials, injection};
use crate::state::home::make_folder;

pub(super) fn start(
    keeper: &Arc<Keeper>,
    api: &Arc<SandboxApi>,
    launcher: Launcher,
) -> Result<Arc<RunningSandbox>> {
    let (run, guest) = (&keeper.run, keeper.guest.capabilities());
    let is_on_image = run.request.sandbox.has_image() || !guest.has_host_programs;
    ports::publish(keeper)?;
    let notes = |note: &str| keeper.client.note(note);
    access::prepare_fork(run, &notes)?;
    let prepare = || project::prepare_project(run, &notes);
    let project = access::check_during(run, &run.request, &notes, prepare, |it| it.repo.as_ref())?;
    let cwd = project::working_directory(run, run.request.sandbox.workdir.as_deref())?;
    // E2B programs work in the home, where stowbox's files would clash with theirs.
    let configures_home = run.request.internal.e2b.is_none();
    if configures_home {
        injection::link_project(run)?;
    }

    let Rootfs { spec, variables, image } =
        image::prepare(run, &keeper.guest, |name| pull::fetch(keeper, name))?;
    let (spec, env) = (layout(run, &guest, spec)?, base_variables(run, variables));
    let mut builder = SandboxBuilder { spec, env, secrets: Vec::new() };
    builder.spec.binds.extend(project.binds);
    program::configure(&guest, is_on_image, &mut builder.spec);
    SandboxApi::configure(run, &mut builder.spec);
    let superuser = Superuser::configure(run, &guest, &mut builder.spec);
    let mut project_env = secrets::configure(run, &mut builder)?;
    project_env.extend(run.request.sandbox.env.clone());
    let setup = setup_plan::configure(run, project.repo.as_ref(), &mut builder, &mut project_env)?;

    let SandboxBuilder { mut spec, mut env, secrets } = builder;
    let on_spent = Arc::clone(keeper);
    let network = Network::new(run, secrets, move || on_spent.end_over_budget())?;
    let variables = setup.early_variables(&project_env);
    let plan = configure::plan_without_agent(run, &variables)?.filter(|_| configures_home);
    let repo = project.repo.as_ref();
    let files = configure::inject(run, plan.as_ref(), &network, repo, is_on_image, &mut env)?;
    spec.files.extend(files);
    spec.binds.extend(git_credentials::covers_of(run, Root::Home, &spec.binds)?);

    host_paths::prepare_binds(&run.home, &run.id, &run.request, &mut spec.binds)?;
    let monitor = ResourceMonitor::prepare(run, &guest, &mut spec)?;
    superuser::map_subordinate_ids(run, &mut spec);
    let sandbox = run.launch(launcher, spec)?;
    if !guest.can_mount {
        // Its folders' entries were moved into place, which does not count as the run's work.
        project::renew_mark(run)?;
        monitor.count_from_now();
    }
    setup.start(&sandbox)?;
    network.listen(&sandbox)?;
    if let Some(repo) = &project.repo {
        network.serve_git(&sandbox, repo, run.policy()?)?;
    }
    guest_requests::listen(keeper, &sandbox)?;
    let running = Arc::new(RunningSandbox {
        checkpoints: Checkpoints::new(sandbox.proc_folder()),
        timeline: Timeline::default(),
        masker: run.masker()?,
        repo: project.repo,
        own_env: Mutex::new(env),
        sandbox,
        network,
        monitor,
        superuser,
        setup,
        user: run.request.sandbox.user,
        project_env,
        is_on_image,
        cwd,
        _image: image,
    });
    api.start(keeper, &running)?;
    keeper.begin_setup(&running).inspect_err(|_| running.close(run))?;
    background::start(keeper);
    Ok(running)
}

/// The folders that every sandbox has, and the user's own mounts.
fn layout(run: &Run, guest: &SandboxCapabilities, mut spec: Spec) -> Result<Spec> {
    let bind = |root: Root| Bind::new(run.workspace.folder(root), root.mount_point(), true);
    spec.binds.extend(Root::ALL.map(bind));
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
    if guest.can_mount {
        spec.links.push(("/outbox".into(), "/data/outbox".into()));
    }
    Ok(spec)
}

/// The environment starts empty, so the caller's variables get in only on request.
fn base_variables(run: &Run, mut env: BTreeMap<String, String>) -> BTreeMap<String, String> {
    env.entry("LANG".into()).or_insert("C.UTF-8".into());
    let branch = run.read(|entry| entry.record.branch.clone());
    let fixed = [("HOME", USER_HOME), ("USER", USER_NAME), ("LOGNAME", USER_NAME)];
    env.extend(fixed.map(|(name, value)| (name.into(), value.into())));
    env.insert("STOWBOX_ID".into(), run.id.as_str().into());
    env.extend(branch.map(|branch| ("STOWBOX_BRANCH".into(), branch.as_str().into())));
    env
}
