//! Runs a project's setup in its sandbox.
//!
//! Invariant: at every instant, the record's `installed` covers all that setup has put into the
//! project, so a keeper that is killed half-way leaves none of it to the rescue commit.

use std::collections::BTreeMap;
use std::path::Path;

use stowbox_files::Root;
use stowbox_git::RepoPath;
use stowbox_sandbox::Exit;

use super::start::{Furnishing, Live};
use super::{Keeper, furnish, image, project};
use crate::error::{Error, ErrorKind, Result};
use crate::lock;
use crate::log::Stream;
use crate::relay::{Tail, relay};
use crate::run::Run;
use crate::setup::{
    Cache, Failure, Ledger, Listing, Plan, Project, RETRY_DELAYS, ReachedHosts, Registries, Script,
    Setup, Step,
};

/// Ignored files are listed too, so that their loss is noticed. With no repository, the upper
/// levels of the project stand in.
const LIST_UNTRACKED: &str = "git ls-files -z --others --directory 2>/dev/null ||
    { find . -mindepth 1 -maxdepth 3 -name .git -prune -o -print0; true; }";
const TAIL_BYTES: usize = 8 << 10;
const MAX_LISTING_BYTES: usize = 8 << 20;

/// Adds what setup needs to a sandbox that is about to start.
pub(super) fn furnish(keeper: &Keeper, furnishing: &mut Furnishing) -> Result<()> {
    let run = &keeper.run;
    let cache = Cache::of(&run.home, &run.request);
    if cache.is_none() && run.request.setup == Setup::None {
        return Ok(());
    }
    if let Some(cache) = &cache {
        furnishing.spec.binds.push(cache.mount(&run.home, run.request.timeout)?);
        // The commit that lets the sandbox start carries this.
        let installed = to_leave_out(&open_ledger(run, Some(cache))?)?;
        run.amend(|entry| entry.progress.installed = installed);
    }
    let (_, plan) = make_plan(run)?;
    let registries = Registries::read(&run.credentials.variables, &run.request, &plan)?;
    furnishing.secrets.extend(registries.secrets());
    furnishing.spec.files.extend(registries.files);
    furnishing.spec.links.extend(registries.links);
    furnishing.env.extend(Cache::variables(cache.as_ref(), &plan));
    furnishing.env.extend(registries.variables.into_iter().chain(plan.variables()));
    Ok(())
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
    let run = &keeper.run;
    let cache = Cache::of(&run.home, &run.request);
    if cache.is_none() && run.request.setup == Setup::None && !run.request.allow_registries {
        return Ok(());
    }
    let (project, plan) = make_plan(run)?;
    let own_folder = run.home.workspace(&run.workspace.name);
    let reached = ReachedHosts::in_folder(cache.as_ref().map_or(&own_folder, Cache::folder))?;
    let ledger = open_ledger(run, cache.as_ref())?;
    let mut installer = Installer { keeper, live, project, ledger, cache };
    if installer.ledger.is_unsettled() {
        installer.settle()?;
    }

    // On a machine that has not seen this setup, only running it tells which hosts it needs.
    let must_learn_hosts = run.request.allow_registries && reached.read()?.is_none();
    let is_due = |step: &&Step| must_learn_hosts || !installer.is_current(step);
    let due: Vec<_> = plan.steps.iter().filter(is_due).collect();
    if !due.is_empty() {
        let named = Registries::read(&run.credentials.variables, &run.request, &plan)?.hosts;
        let access = live.network.open_for_setup(&live.sandbox, Vec::from_iter(named))?;
        let access = access.ok_or_else(|| keeper.has_ended())?;
        let outcome = due.iter().try_for_each(|step| installer.install(step));
        // What a failed setup fetched is in the cache, and will not be fetched again.
        outcome.and(reached.add(&run.home, access.finish()))?;
        if run.request.agent.is_some() {
            // What was installed must not show as the first tool call's change. If this fails,
            // that call's checkpoint reports it.
            let _ = live.checkpoints.take_due(run, "after the setup of run");
        }
    } else if !plan.steps.is_empty() {
        keeper.client.note("Setup is up to date");
    } else if run.request.setup == Setup::Auto {
        keeper.client.note("Setup found no lock file, and installed nothing");
    }

    // Git's ignore rules must now name what was installed.
    let git_files = furnish::configure_git(run, live.repo.as_ref(), &mut lock(&live.own_env))?;
    live.sandbox.place(git_files)?;
    if run.request.allow_registries {
        open_registries(keeper, live, &reached)?;
    }
    Ok(())
}

struct Installer<'a> {
    keeper: &'a Keeper,
    live: &'a Live,
    project: Project,
    ledger: Ledger,
    cache: Option<Cache>,
}

impl Installer<'_> {
    fn is_current(&self, step: &Step) -> bool {
        let is_filled =
            |cache: &Cache| cache.was_filled_by(&self.ledger.fingerprint(step, &self.project));
        self.ledger.is_current(step, &self.project) && self.cache_of(step).is_none_or(is_filled)
    }

    fn cache_of(&self, step: &Step) -> Option<&Cache> {
        self.cache.as_ref().filter(|_| step.installs_into_cache)
    }

    fn install(&mut self, step: &Step) -> Result<()> {
        self.ledger.begin(step, self.list_untracked()?)?;
        self.record_installed()?;
        let outcome = self.check_requirement(step).and_then(|()| {
            step.scripts.iter().try_for_each(|script| self.run_with_retries(script, &step.folder))
        });
        outcome.and(self.settle())?;
        self.ledger.succeed(step, &self.project)?;
        if let Some(cache) = self.cache_of(step) {
            cache.mark_filled_by(&self.ledger.fingerprint(step, &self.project));
        }
        Ok(())
    }

    fn record_installed(&self) -> Result<()> {
        let installed = to_leave_out(&self.ledger)?;
        self.keeper.run.update(|entry| entry.progress.installed = installed)
    }

    fn settle(&mut self) -> Result<()> {
        self.ledger.settle(&self.list_untracked()?, &self.project)?;
        self.record_installed()
    }

    fn check_requirement(&self, step: &Step) -> Result<()> {
        let (Some((tool, check)), Some(script)) = (&step.requirement, step.scripts.first()) else {
            return Ok(());
        };
        let failure = self.attempt(check, &step.folder, |_, _| {})?;
        let Some(failure) = failure else { return Ok(()) };
        let error =
            Error { kind: ErrorKind::CommandNotFound, ..failure.into_missing(tool, &script.title) };
        Err(Error {
            kind: ErrorKind::Failed,
            ..image::explain_missing(&self.keeper.run, tool, error)
        })
    }

    fn run_with_retries(&self, Script { title, text }: &Script, folder: &Path) -> Result<()> {
        let log = |bytes: &[u8]| lock(&self.keeper.log).output(Stream::Stderr, bytes);
        self.keeper.client.note(&format!("Setting up: {title}"));
        let mut tries = 0;
        loop {
            log(format!("$ {title}\n").as_bytes());
            let Some(failure) = self.attempt(text, folder, |_, bytes| log(bytes))? else {
                return Ok(());
            };
            let delay = RETRY_DELAYS.get(tries).filter(|_| failure.is_transient());
            tries += 1;
            let Some(delay) = delay else { return Err(failure.into_error(title, tries)) };
            let seconds = delay.as_secs();
            self.keeper.client.note(&format!("The network failed; trying again in {seconds}s"));
            if self.live.sandbox.wait(Some(*delay)) {
                return Err(failure.into_error(title, tries));
            }
        }
    }

    fn list_untracked(&self) -> Result<Listing> {
        let mut listed = Vec::new();
        let failure = self.attempt(LIST_UNTRACKED, Path::new(""), |stream, bytes| {
            if stream == Stream::Stdout && listed.len() <= MAX_LISTING_BYTES {
                listed.extend(bytes);
            }
        })?;
        let fault = match failure {
            Some(failure) => format!("git exited with {}", failure.exit_code),
            None if listed.len() > MAX_LISTING_BYTES => "their names take over 8 MiB".into(),
            None => {
                let names = String::from_utf8_lossy(&listed);
                let paths = names.split('\0').filter_map(|name| RepoPath::new(name).ok());
                return Ok(paths.map(|path| path.as_str().to_owned()).collect());
            }
        };
        let message = format!("setup cannot list the project's untracked files: {fault}");
        Err(Error::new(ErrorKind::Failed, message))
    }

    /// Runs a shell script once, with stdin closed, and returns its failure if it has one.
    fn attempt(
        &self,
        script: &str,
        folder: &Path,
        mut sink: impl FnMut(Stream, &[u8]),
    ) -> Result<Option<Failure>> {
        // A run that is ending has sent its TERM, which a new process would never get.
        self.keeper.live()?;
        let mut command = self.live.command(["/bin/sh", "-c", script].map(Into::into).into(), None);
        command.cwd = Root::Project.mount_point().join(folder);
        let mut process = self.live.sandbox.spawn(command)?;
        process.stdin = None;
        let mut tail = Tail::new(TAIL_BYTES);
        let exit = relay(process, &self.live.masker, |stream, bytes| {
            tail.push(bytes);
            sink(stream, bytes);
        });
        Ok((exit != Exit::Code(0))
            .then(|| Failure { exit_code: exit.code(), tail: tail.into_text() }))
    }
}

/// While a step is unsettled, any untracked path may be its own, and the job has not started.
fn to_leave_out(ledger: &Ledger) -> Result<Vec<RepoPath>> {
    Ok(if ledger.is_unsettled() { vec![RepoPath::new(".")?] } else { ledger.installed() })
}

fn make_plan(run: &Run) -> Result<(Project, Plan)> {
    let project = Project::open(&run.workspace.folder(Root::Project))?;
    let cwd = project::working_directory(run, run.request.workdir.as_deref())?;
    let workdir = cwd.strip_prefix(Root::Project.mount_point()).unwrap_or(Path::new(""));
    let mut plan = Plan::new(&run.request, &project, workdir);
    let image = run.read(|entry| entry.record.image_id.clone());
    plan.steps.iter_mut().for_each(|step| step.image.clone_from(&image));
    Ok((project, plan))
}

fn open_ledger(run: &Run, cache: Option<&Cache>) -> Result<Ledger> {
    match cache.zip(run.request.dir.as_deref()) {
        Some((cache, dir)) => Ledger::open(cache.folder(), &Cache::ledger_name(dir)),
        None => Ledger::open(&run.workspace.folder(Root::Data), "setup.json"),
    }
}

fn open_registries(keeper: &Keeper, live: &Live, reached: &ReachedHosts) -> Result<()> {
    let hosts = Vec::from_iter(reached.read()?.unwrap_or_default());
    let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    live.network.allow(&live.sandbox, hosts)?;
    keeper.client.note(&match names.as_slice() {
        [] => "No registry is open, as this project's setup has reached none".into(),
        names => format!("Registries open: {}", names.join(", ")),
    });
    Ok(())
}
