//! Runs a project's setup in its sandbox, and then takes away all that only setup may have: its
//! wider network, its secrets, and the right to write in the project's shared cache.

use stowbox_egress::HostRule;
use stowbox_model::error::Result;
use stowbox_model::request::setup::Setup;

use super::installer::Installer;
use crate::keeper::event::ending_error;
use crate::keeper::sandbox::setup_plan::{
    Installation, open_results, reached_hosts, records_folder,
};
use crate::keeper::sandbox::setup_trust::UnfinishedSetups;
use crate::keeper::sandbox::{RunningSandbox, configure};
use crate::keeper::shared::Keeper;
use crate::keeper::steps;
use crate::run::setup::default_registries;
use crate::state::trace::OrWarn;

/// Sets the project up, before the job starts. A failure fails the run.
pub(crate) fn run_setup(keeper: &Keeper, running: &RunningSandbox) -> Result<()> {
    let (run, setup) = (&keeper.run, &running.setup);
    let Some(planned) = &setup.planned else { return Ok(()) };
    let cache = setup.cache.as_ref();
    let results = open_results(run)?;
    let mut installer = Installer { keeper, running, project: &planned.project, results, cache };
    if installer.results.has_open_step() {
        installer.settle()?;
    }

    if setup.is_due {
        steps::watch(keeper, running, stowbox_git::Step::Setup, || {
            install(&mut installer, planned).map_err(|error| setup.explain(error))?;
            // What an install script left running could read the job's variables.
            Ok(running.sandbox.kill_commands()?)
        })?;
        prepare_for_job(keeper, running)?;
    } else if !planned.plan.steps.is_empty() {
        keeper.client.note("Setup is up to date");
    } else if run.request.sandbox.setup == Setup::Auto {
        keeper.client.note("Setup found no lock file, and installed nothing");
    }
    setup.secrets.revoke();

    // Git's ignore rules must now name what was installed.
    running.update_git_files(run)?;
    if run.request.sandbox.allow_registries {
        open_registries(keeper, running, planned)?;
    }
    Ok(())
}

/// Runs the steps that are due, with setup's network.
fn install(installer: &mut Installer, planned: &Installation) -> Result<()> {
    let Installer { keeper, running, .. } = *installer;
    let (run, setup) = (&keeper.run, &running.setup);
    let reached = reached_hosts(run, setup.cache.as_ref())?;
    let mut hosts = Vec::from_iter(planned.named.iter().chain(&setup.secrets.hosts).cloned());
    if let Some(place) = &setup.restricted_by {
        let note = format!("Setup reaches only the registries, as a job may have changed {place}");
        keeper.client.note(&note);
        hosts.extend(default_registries(&planned.plan).chain(reached.rules(&planned.named)?));
    }
    let in_home = planned.in_home.paths().map(|path| format!("~/{}", path.display()));
    let in_project = planned.project.environments().paths().map(|path| path.display().to_string());
    let own = Vec::from_iter(in_project.chain(in_home));
    if !own.is_empty() {
        keeper.client.note(&format!("The sandbox has its own {}", own.join(", ")));
    }

    let access = running.network.open_for_setup(&running.sandbox, hosts, setup.is_trusted())?;
    let access = access.ok_or_else(|| ending_error(&keeper.run))?;
    let outcome = planned.due.iter().try_for_each(|step| installer.install(step));
    let mut hosts = access.finish();
    hosts.retain(|host| {
        let is_it = |rule: &HostRule| rule.includes(host) || host.includes(rule);
        planned.named.iter().any(is_it) || !setup.secrets.hosts.iter().any(is_it)
    });
    // What a failed setup fetched is in the cache, and will not be fetched again.
    outcome.and(reached.add(&run.home, hosts))
}

/// Makes a sandbox in which setup has run ready for the job.
fn prepare_for_job(keeper: &Keeper, running: &RunningSandbox) -> Result<()> {
    let (run, setup) = (&keeper.run, &running.setup);
    if let Some(cache) = setup.cache.as_ref().filter(|_| setup.is_trusted()) {
        cache.protect(&running.sandbox)?;
    }
    if setup.early_variables(&running.project_env) != running.project_env {
        let plan = configure::plan_without_agent(run, &running.project_env)?;
        keeper.while_running(|| running.inject(run, plan.as_ref()))?;
    }
    if run.request.job.agent.is_some() {
        // What was installed must not show as the first tool call's change. If this fails,
        // that call's checkpoint reports it.
        let taken = running.checkpoints.take_due(run, "after the setup of run");
        taken.or_warn("take a checkpoint after setup");
    }
    UnfinishedSetups::in_folder(records_folder(run, setup.cache.as_ref())).remove(&run.id)
}

fn open_registries(
    keeper: &Keeper,
    running: &RunningSandbox,
    planned: &Installation,
) -> Result<()> {
    let reached = reached_hosts(&keeper.run, running.setup.cache.as_ref())?;
    let hosts = match reached.exists()? {
        true => reached.rules(&planned.named)?,
        false => planned.named.iter().cloned().chain(default_registries(&planned.plan)).collect(),
    };
    let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let names: Vec<_> = names.iter().map(|name| name.trim_end_matches(":443")).collect();
    running.network.allow(&running.sandbox, hosts)?;
    keeper.client.note(&match names.as_slice() {
        [] => "No registry is open, as this project's setup has reached none".into(),
        names => format!("Registries open: {}", names.join(", ")),
    });
    Ok(())
}
