//! Runs a project's setup in its sandbox, and then takes away all that only setup may have: its
//! wider network, its secrets, and the right to write in the project's shared cache.

mod installer;
mod secrets;
mod trust;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use stowbox_egress::HostRule;
use stowbox_files::Root;
use stowbox_git::{InPlace, RepoPath, RunRepo};
use stowbox_sandbox::{Bind, Sandbox};
use stowbox_util::lock;

use super::start::{Furnishing, Live};
use super::{Keeper, configure, project, steps};
use crate::model::error::{Error, Result};
use crate::model::request::setup::Setup;
use crate::run::handle::Run;
use crate::run::setup::{
    Cache, Environments, Ledger, Plan, Project, ReachedHosts, Registries, Step, default_registries,
};
use installer::Installer;
use secrets::SetupSecrets;
use trust::UnfinishedSetups;

/// What is decided about a run's setup before its sandbox starts.
#[derive(Default)]
pub(super) struct Prepared {
    /// There is a step to run.
    pub(super) is_due: bool,
    /// What an earlier job has had of the run's files. Setup then has no more than a job would, but
    /// for the registries.
    restricted_by: Option<String>,
    secrets: SetupSecrets,
    cache: Option<Cache>,
    /// Missing if the run has neither a setup nor a cache.
    work: Option<Work>,
}

struct Work {
    project: Project,
    plan: Plan,
    /// The sandbox's own environments in a `--home`.
    in_home: Environments,
    due: Vec<Step>,
    /// The registries that the host's settings name.
    named: BTreeSet<HostRule>,
}

impl Prepared {
    /// Returns those of the user's variables that may be written to files before setup has run.
    pub(super) fn early_variables(
        &self,
        project_env: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let mut variables = project_env.clone();
        variables.retain(|name, _| !self.is_due || !self.secrets.withheld.contains(name));
        variables
    }

    /// Protects the shared cache in a sandbox that has just started, unless setup is to fill it.
    pub(super) fn start(&self, sandbox: &Sandbox) -> Result<()> {
        self.cache.iter().filter(|_| !self.is_trusted()).try_for_each(|it| it.protect(sandbox))
    }

    /// Returns the mounts that give the sandbox its own environments in a host folder.
    pub(super) fn environments(&self) -> Result<Vec<Bind>> {
        self.work.as_ref().map_or(Ok(Vec::new()), |work| work.project.environments().mounts())
    }

    fn is_trusted(&self) -> bool {
        self.is_due && self.restricted_by.is_none()
    }

    /// Names what a setup that has failed went without.
    fn explain(&self, error: Error) -> Error {
        let mut hints = Vec::from_iter(error.hint.clone());
        hints.extend(self.restricted_by.iter().map(|place| {
            format!(
                "A job may have had {place}, so setup reaches only the registries. Open more with \
                 --allow HOST or --allow public."
            )
        }));
        if !self.secrets.withheld.is_empty() {
            let names = Vec::from_iter(self.secrets.withheld.iter().cloned()).join(", ");
            let setting = match self.restricted_by {
                Some(_) => "both `secrets` and `setup_secrets`",
                None => "`setup_secrets`",
            };
            hints
                .push(format!("Setup ran without {names}. If it needs one, name it in {setting}."));
        }
        Error { hint: (!hints.is_empty()).then(|| hints.join(" ")), ..error }
    }
}

/// Adds what setup needs to a sandbox that is about to start, which has its secrets already.
pub(super) fn furnish(
    run: &Run,
    repo: Option<&RunRepo>,
    furnishing: &mut Furnishing,
    project_env: &mut BTreeMap<String, String>,
) -> Result<Prepared> {
    let request = &run.request;
    let mut cache = Cache::open(&run.home, request, &run.workspace)?;
    if cache.is_none() && request.sandbox.setup == Setup::None && !request.sandbox.allow_registries
    {
        return Ok(Prepared::default());
    }
    let (project, plan) = make_plan(run, cache.as_ref())?;
    let in_home = environments_in_home(run, cache.as_ref(), &plan)?;
    let ledger = open_ledger(run)?;
    if cache.is_some() {
        // The commit that lets the sandbox start carries this.
        let installed = ledger.installed();
        let own = project.environments().paths();
        let own = own.filter_map(|path| RepoPath::new(path.to_str()?).ok()).collect();
        run.amend(|entry| {
            (entry.progress.installed, entry.progress.environments) = (installed, own)
        });
    }

    let is_stale = |step: &&Step| {
        let is_filled = |cache: &Cache| cache.was_filled_by(&ledger.fingerprint(step, &project));
        let cache = cache.as_ref().filter(|_| step.installs_into_cache);
        in_home.has_new() || !(ledger.is_current(step, &project) && cache.is_none_or(is_filled))
    };
    let mut due: Vec<_> = plan.steps.iter().filter(is_stale).cloned().collect();
    // On a machine that has not seen this setup, only running it tells which hosts it needs.
    let must_learn_hosts =
        request.sandbox.allow_registries && !reached(run, cache.as_ref())?.exists()?;
    let unfinished = UnfinishedSetups::in_folder(records(run, cache.as_ref()));
    let restricted_by = match !due.is_empty() || must_learn_hosts {
        true => trust::what_a_job_had(run, repo, &unfinished)?,
        false => None,
    };
    if must_learn_hosts && restricted_by.is_none() {
        due.clone_from(&plan.steps);
    }
    let is_due = !due.is_empty();
    let is_trusted = is_due && restricted_by.is_none();
    if let Some(place) = restricted_by.as_ref().filter(|_| is_due) {
        secrets::check_registry_logins(request, place)?;
    }
    let secrets = match request.sandbox.setup {
        Setup::None => SetupSecrets::default(),
        _ => SetupSecrets::split(request, is_trusted, furnishing, project_env),
    };
    if is_due {
        unfinished.add(&run.id)?;
    }

    if let Some(cache) = &mut cache {
        furnishing.spec.binds.extend(cache.mounts(is_trusted)?);
    }
    furnishing.spec.binds.extend(project.environments().mounts()?);
    furnishing.spec.binds.extend(in_home.mounts()?);
    let registries = Registries::read(&run.credentials.variables, request, &plan)?;
    furnishing.secrets.extend(registries.secrets());
    furnishing.spec.files.extend(registries.files);
    furnishing.spec.links.extend(registries.links);
    furnishing.env.extend(Cache::variables(cache.as_ref(), &plan));
    furnishing.env.extend(registries.variables.into_iter().chain(plan.variables()));
    let work = Some(Work { project, plan, in_home, due, named: registries.hosts });
    Ok(Prepared { is_due, restricted_by, secrets, cache, work })
}

/// Puts the virtual environment first on `PATH`, whoever set that.
pub(super) fn finish_variables(env: &mut BTreeMap<String, String>) {
    let Some(programs) = env.get("VIRTUAL_ENV").map(|venv| format!("{venv}/bin:")) else { return };
    if let Some(path) = env.get_mut("PATH").filter(|path| !path.starts_with(&programs)) {
        path.insert_str(0, &programs);
    }
}

/// Sets the project up, before the job starts. A failure fails the run.
pub(super) fn run(keeper: &Keeper, live: &Live) -> Result<()> {
    let (run, setup) = (&keeper.run, &live.setup);
    let Some(work) = &setup.work else { return Ok(()) };
    let cache = setup.cache.as_ref();
    let ledger = open_ledger(run)?;
    let mut installer = Installer { keeper, live, project: &work.project, ledger, cache };
    if installer.ledger.is_unsettled() {
        installer.settle()?;
    }

    if setup.is_due {
        steps::watch(keeper, live, stowbox_git::Step::Setup, || {
            install(&mut installer, work).map_err(|error| setup.explain(error))?;
            // What an install script left running could read the job's variables.
            Ok(live.sandbox.kill_commands()?)
        })?;
        hand_over(keeper, live)?;
    } else if !work.plan.steps.is_empty() {
        keeper.client.note("Setup is up to date");
    } else if run.request.sandbox.setup == Setup::Auto {
        keeper.client.note("Setup found no lock file, and installed nothing");
    }
    setup.secrets.revoke();

    // Git's ignore rules must now name what was installed.
    let git_files = configure::configure_git(run, live.repo.as_ref(), &mut lock(&live.own_env))?;
    live.sandbox.place(git_files)?;
    if run.request.sandbox.allow_registries {
        open_registries(keeper, live, work)?;
    }
    Ok(())
}

/// Runs the steps that are due, with setup's network.
fn install(installer: &mut Installer, work: &Work) -> Result<()> {
    let (keeper, live) = (installer.keeper, installer.live);
    let (run, setup) = (&keeper.run, &live.setup);
    let reached = reached(run, setup.cache.as_ref())?;
    let mut hosts = Vec::from_iter(work.named.iter().chain(&setup.secrets.hosts).cloned());
    if let Some(place) = &setup.restricted_by {
        keeper
            .client
            .note(&format!("Setup reaches only the registries, as a job may have had {place}"));
        hosts.extend(default_registries(&work.plan).chain(reached.rules(&work.named)?));
    }
    let in_home = work.in_home.paths().map(|path| format!("~/{}", path.display()));
    let in_project = work.project.environments().paths().map(|path| path.display().to_string());
    let own = Vec::from_iter(in_project.chain(in_home));
    if !own.is_empty() {
        keeper.client.note(&format!("The sandbox has its own {}", own.join(", ")));
    }

    let access = live.network.open_for_setup(&live.sandbox, hosts, setup.is_trusted())?;
    let access = access.ok_or_else(|| keeper.has_ended())?;
    let outcome = work.due.iter().try_for_each(|step| installer.install(step));
    let mut hosts = access.finish();
    hosts.retain(|host| {
        let is_it = |rule: &HostRule| rule.includes(host) || host.includes(rule);
        work.named.iter().any(is_it) || !setup.secrets.hosts.iter().any(is_it)
    });
    // What a failed setup fetched is in the cache, and will not be fetched again.
    outcome.and(reached.add(&run.home, hosts))
}

/// Makes a sandbox in which setup has run ready for the job.
fn hand_over(keeper: &Keeper, live: &Live) -> Result<()> {
    let (run, setup) = (&keeper.run, &live.setup);
    if let Some(cache) = setup.cache.as_ref().filter(|_| setup.is_trusted()) {
        cache.protect(&live.sandbox)?;
    }
    if setup.early_variables(&live.project_env) != live.project_env {
        let plan = configure::plan_without_agent(run, &live.project_env)?;
        keeper.while_running(|| {
            let (repo, env) = (live.repo.as_ref(), &mut lock(&live.own_env));
            let files = configure::inject(run, plan.as_ref(), &live.network, repo, env)?;
            Ok(live.sandbox.place(files)?)
        })?;
    }
    if run.request.job.agent.is_some() {
        // What was installed must not show as the first tool call's change. If this fails,
        // that call's checkpoint reports it.
        let _ = live.checkpoints.take_due(run, "after the setup of run");
    }
    UnfinishedSetups::in_folder(records(run, setup.cache.as_ref())).remove(&run.id)
}

fn make_plan(run: &Run, cache: Option<&Cache>) -> Result<(Project, Plan)> {
    let mut project = Project::open(&run.workspace.folder(Root::Project))?;
    let cwd = project::working_directory(run, run.request.sandbox.workdir.as_deref())?;
    let workdir = cwd.strip_prefix(Root::Project.mount_point()).unwrap_or(Path::new(""));
    let mut plan = Plan::new(&run.request, &project, workdir);
    let image = run.read(|entry| entry.record.image_id.clone());
    plan.steps.iter_mut().for_each(|step| step.image.clone_from(&image));

    if let Some((cache, dir)) = cache.zip(run.request.sandbox.dir.as_deref())
        && !plan.steps.is_empty()
    {
        let repo = InPlace::open(&run.local_git(), &run.git_folder())?;
        let tracked =
            |path: &Path| Ok(repo.as_ref().map_or(Ok(Vec::new()), |it| it.tracked(path))?);
        let environments = Environments::in_project(dir, cache.environments(), &plan, tracked)?;
        plan.install_into(&environments);
        project.mount(environments);
    }
    Ok((project, plan))
}

fn environments_in_home(run: &Run, cache: Option<&Cache>, plan: &Plan) -> Result<Environments> {
    let Some(home) = &run.request.sandbox.home else { return Ok(Environments::default()) };
    let store =
        cache.map_or_else(|| run.workspace.path().join("environments"), Cache::environments);
    Environments::in_home(home, store.join("home"), plan)
}

fn open_ledger(run: &Run) -> Result<Ledger> {
    Ledger::open(Cache::record_file(&run.home, &run.request, &run.workspace, "setup")?)
}

fn reached(run: &Run, cache: Option<&Cache>) -> Result<ReachedHosts> {
    ReachedHosts::in_folder(records(run, cache))
}

/// Returns the folder for what is remembered of the project's setups, which no sandbox sees.
fn records<'a>(run: &'a Run, cache: Option<&'a Cache>) -> &'a Path {
    cache.map_or(run.workspace.path(), Cache::folder)
}

fn open_registries(keeper: &Keeper, live: &Live, work: &Work) -> Result<()> {
    let reached = reached(&keeper.run, live.setup.cache.as_ref())?;
    let hosts = match reached.exists()? {
        true => reached.rules(&work.named)?,
        false => work.named.iter().cloned().chain(default_registries(&work.plan)).collect(),
    };
    let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let names: Vec<_> = names.iter().map(|name| name.trim_end_matches(":443")).collect();
    live.network.allow(&live.sandbox, hosts)?;
    keeper.client.note(&match names.as_slice() {
        [] => "No registry is open, as this project's setup has reached none".into(),
        names => format!("Registries open: {}", names.join(", ")),
    });
    Ok(())
}
