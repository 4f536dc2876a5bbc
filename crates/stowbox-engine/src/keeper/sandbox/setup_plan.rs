//! Decides, before a sandbox starts, which setup steps are due and what they may have.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use stowbox_egress::HostRule;
use stowbox_files::Root;
use stowbox_git::{InPlace, RepoPath, RunRepo};
use stowbox_model::error::{Error, Result};
use stowbox_model::request::setup::Setup;
use stowbox_sandbox::{Bind, Sandbox};

use super::builder::SandboxBuilder;
use super::project;
use super::setup_secrets::{SetupSecrets, check_registry_logins};
use super::setup_trust::{self, UnfinishedSetups};
use crate::run::handle::Run;
use crate::run::setup::{
    Cache, Environments, Plan, ProjectFolder, ReachedHosts, Registries, SetupResults, SetupStep,
};

/// What is decided about a run's setup before its sandbox starts.
#[derive(Default)]
pub(crate) struct PreparedSetup {
    /// There is a step to run.
    pub(crate) is_due: bool,
    /// A source of the run's files that an earlier job could write. Setup then gets only a job's
    /// access, and the registries.
    pub(crate) restricted_by: Option<String>,
    pub(crate) secrets: SetupSecrets,
    pub(crate) cache: Option<Cache>,
    /// Missing if the run has neither a setup nor a cache.
    pub(crate) planned: Option<Installation>,
}

pub(crate) struct Installation {
    pub(crate) project: ProjectFolder,
    pub(crate) plan: Plan,
    /// The sandbox's own environments in a `--home`.
    pub(crate) in_home: Environments,
    pub(crate) due: Vec<SetupStep>,
    /// The registries that the host's settings name.
    pub(crate) named: BTreeSet<HostRule>,
}

impl PreparedSetup {
    /// Returns those of the user's variables that may be written to files before setup has run.
    pub(crate) fn early_variables(
        &self,
        project_env: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let mut variables = project_env.clone();
        variables.retain(|name, _| !self.is_due || !self.secrets.withheld.contains(name));
        variables
    }

    /// Protects the shared cache in a sandbox that has just started, unless setup is to fill it.
    pub(crate) fn start(&self, sandbox: &Sandbox) -> Result<()> {
        self.cache.iter().filter(|_| !self.is_trusted()).try_for_each(|it| it.protect(sandbox))
    }

    /// Returns the mounts that give the sandbox its own environments in a host folder.
    pub(crate) fn environments(&self) -> Result<Vec<Bind>> {
        let Some(planned) = &self.planned else { return Ok(Vec::new()) };
        planned.project.environments().mounts()
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.is_due && self.restricted_by.is_none()
    }

    /// Adds hints about the hosts and secrets that a failed setup lacked.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let mut hints = Vec::from_iter(error.hint.clone());
        hints.extend(self.restricted_by.iter().map(|place| {
            format!(
                "A job may have changed {place}, so setup reaches only the registries. Open more \
                 with --allow HOST or --allow public."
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
pub(crate) fn configure(
    run: &Run,
    repo: Option<&RunRepo>,
    builder: &mut SandboxBuilder,
    project_env: &mut BTreeMap<String, String>,
) -> Result<PreparedSetup> {
    let request = &run.request;
    let mut cache = Cache::open(&run.home, request, &run.workspace)?;
    if cache.is_none() && request.sandbox.setup == Setup::None && !request.sandbox.allow_registries
    {
        return Ok(PreparedSetup::default());
    }
    let (project, plan) = make_plan(run, cache.as_ref())?;
    let in_home = environments_in_home(run, cache.as_ref(), &plan)?;
    let results = open_results(run)?;
    if cache.is_some() {
        // The commit that marks the run as running saves this.
        let installed = results.installed();
        let own = project.environments().paths();
        let own = own.filter_map(|path| RepoPath::new(path.to_str()?).ok()).collect();
        run.amend(|entry| {
            (entry.progress.installed, entry.progress.environments) = (installed, own)
        });
    }

    let is_stale = |step: &&SetupStep| {
        let is_filled = |cache: &Cache| cache.was_filled_by(&results.fingerprint(step, &project));
        let cache = cache.as_ref().filter(|_| step.installs_into_cache);
        in_home.has_new() || !(results.is_current(step, &project) && cache.is_none_or(is_filled))
    };
    let mut due: Vec<_> = plan.steps.iter().filter(is_stale).cloned().collect();
    // On a machine that has not seen this setup, only running it tells which hosts it needs.
    let must_learn_hosts =
        request.sandbox.allow_registries && !reached_hosts(run, cache.as_ref())?.exists()?;
    let unfinished = UnfinishedSetups::in_folder(records_folder(run, cache.as_ref()));
    let restricted_by = match !due.is_empty() || must_learn_hosts {
        true => setup_trust::source_a_job_could_write(run, repo, &unfinished)?,
        false => None,
    };
    if must_learn_hosts && restricted_by.is_none() {
        due.clone_from(&plan.steps);
    }
    let is_due = !due.is_empty();
    let is_trusted = is_due && restricted_by.is_none();
    if let Some(place) = restricted_by.as_ref().filter(|_| is_due) {
        check_registry_logins(&request.sandbox, place)?;
    }
    let secrets = match request.sandbox.setup {
        Setup::None => SetupSecrets::default(),
        _ => SetupSecrets::split(&request.sandbox, is_trusted, builder, project_env),
    };
    if is_due {
        unfinished.add(&run.id)?;
    }

    if let Some(cache) = &mut cache {
        builder.spec.binds.extend(cache.mounts(is_trusted)?);
    }
    builder.spec.binds.extend(project.environments().mounts()?);
    builder.spec.binds.extend(in_home.mounts()?);
    let registries = Registries::read(&run.credentials.variables, request, &plan)?;
    builder.secrets.extend(registries.secrets());
    builder.spec.files.extend(registries.files);
    builder.spec.links.extend(registries.links);
    builder.env.extend(plan.cache_variables(cache.as_ref()));
    builder.env.extend(registries.variables.into_iter().chain(plan.variables()));
    let planned = Some(Installation { project, plan, in_home, due, named: registries.hosts });
    Ok(PreparedSetup { is_due, restricted_by, secrets, cache, planned })
}

fn make_plan(run: &Run, cache: Option<&Cache>) -> Result<(ProjectFolder, Plan)> {
    let mut project = ProjectFolder::open(&run.workspace.folder(Root::Project))?;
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

pub(crate) fn open_results(run: &Run) -> Result<SetupResults> {
    SetupResults::open(Cache::record_file(&run.home, &run.request, &run.workspace, "setup")?)
}

pub(crate) fn reached_hosts(run: &Run, cache: Option<&Cache>) -> Result<ReachedHosts> {
    ReachedHosts::in_folder(records_folder(run, cache))
}

/// Returns the folder for the records of the project's setups, which no sandbox sees.
pub(crate) fn records_folder<'a>(run: &'a Run, cache: Option<&'a Cache>) -> &'a Path {
    cache.map_or(run.workspace.path(), Cache::folder)
}
