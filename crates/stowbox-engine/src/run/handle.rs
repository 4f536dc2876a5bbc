//! A run whose lock this process holds: the only way to change a record.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock};

use secrecy::{ExposeSecret, SecretString};
use stowbox_egress::Masker;
use stowbox_git::secrets::{Kind, Scanner};
use stowbox_git::{CommitRules, HostGit, Remote, RunRepo};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::record::Record;
use stowbox_model::request::RunRequest;
use stowbox_sandbox::{Launcher, Sandbox, Spec};
use stowbox_snapshot::Progress;
use stowbox_util::lock;

use super::origin::Origin;
use super::workspace::Workspace;
use super::{secret_tags, volume_secrets};
use crate::config::credentials::{Credentials, RUN_MARK};
use crate::config::exposed::{DetectedSecret, ExposedSecrets, Filters};
use crate::config::host_paths;
use crate::state::crash;
use crate::state::database::{Database, Entry};
use crate::state::home::{Guard, Home};
use crate::state::trace::{self, OrWarn, StepResult, Trace};

pub(crate) struct Run {
    pub(crate) id: RunId,
    pub(crate) home: Home,
    pub(crate) request: RunRequest,
    pub(crate) credentials: Credentials,
    /// Why the credentials could not be unsealed. The run can still be ended and checkpointed, but not
    /// delivered.
    pub(super) unseal_error: Option<Error>,
    pub(crate) workspace: Workspace,
    /// Receives the progress of a restore, a checkpoint or an upload.
    pub(crate) on_progress: OnceLock<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// The search of the workspace for secrets that only another machine knows.
    pub(super) secret_search: Once,
    pub(crate) trace: Trace,
    filters: Filters,
    /// The secrets that its sandbox has got since the start.
    detected_later: Mutex<Vec<DetectedSecret>>,
    locked: Mutex<Locked>,
}

struct Locked {
    database: Database,
    entry: Entry,
    lock: Option<Guard>,
}

impl Run {
    pub(crate) fn new(
        home: &Home,
        database: Database,
        lock: Guard,
        entry: Entry,
        request: RunRequest,
        mut credentials: Credentials,
    ) -> Self {
        let writable = Vec::from_iter(request.sandbox.writable_paths());
        host_paths::clean_search_path(home, &mut credentials.variables, &writable);
        let filters = Filters::default();
        if let Some(app) = &credentials.github_app {
            app.mask_with(&filters).or_warn("mask the GitHub App's token");
        }
        let masker = filters.masker.clone();
        Self {
            trace: super::trace::open(home, &entry.record, credentials.clone(), masker),
            id: entry.record.id.clone(),
            home: home.clone(),
            workspace: Workspace::new(home, entry.record.workspace.clone()).for_run(&request),
            request,
            credentials,
            unseal_error: None,
            on_progress: OnceLock::new(),
            secret_search: Once::new(),
            filters,
            detected_later: Mutex::default(),
            locked: Mutex::new(Locked { database, entry, lock: Some(lock) }),
        }
    }

    /// Reads a run that another process began, with the credentials that it sealed.
    pub(crate) fn load(home: &Home, id: &RunId, lock: Guard) -> Result<Self> {
        let database = Database::open(home)?;
        let entry = database.entry(id)?;
        let (request, sealed) = database.request(id)?;
        let unsealed = sealed.map(|sealed| Credentials::unseal(home, id, &sealed)).transpose();
        // The workspace's row also has the secrets that the sandbox got after the start.
        let row = database.workspace(&entry.record.workspace)?;
        let unsealed = unsealed.map(Option::unwrap_or_default).and_then(|mut credentials| {
            let merged = row.map(|mut row| credentials.merge_exposed(home, &mut row));
            merged.transpose().map(|_| credentials)
        });
        let unseal_error = unsealed.as_ref().err().cloned();
        let credentials = unsealed.unwrap_or_default();
        Ok(Self { unseal_error, ..Self::new(home, database, lock, entry, request, credentials) })
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Entry) -> T) -> T {
        read(&self.locked().entry)
    }

    pub(crate) fn record(&self) -> Record {
        self.read(|entry| entry.record.clone())
    }

    /// Changes the entry and commits it.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Entry)) -> Result<()> {
        self.update_with(|_, entry| {
            change(entry);
            Ok(())
        })
    }

    /// Changes the entry and other rows in one commit. If that fails, nothing has changed.
    pub(crate) fn update_with<T>(
        &self,
        change: impl FnOnce(&Database, &mut Entry) -> Result<T>,
    ) -> Result<T> {
        let mut locked = self.locked();
        if locked.lock.is_none() {
            return Err(Error::new(ErrorKind::Conflict, format_args!("run {} has ended", self.id)));
        }
        let mut entry = locked.entry.clone();
        let result = locked.database.atomically(|database| {
            let result = change(database, &mut entry)?;
            super::trace::mask_record(&self.trace, &mut entry.record);
            database.update_run(&entry).map(|()| result)
        })?;
        super::trace::log_change(&self.trace, &locked.entry.record, &entry.record);
        locked.entry = entry;
        Ok(result)
    }

    /// Changes the entry in memory, for the next commit to store. A crash may lose the change.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Entry)) {
        change(&mut self.locked().entry);
    }

    /// Adds a warning to the record, as [`Self::amend`] does.
    pub(crate) fn warn(&self, warning: impl Display) {
        self.amend(|entry| entry.record.warn(warning));
    }

    /// Returns the runs that came to the workspace after this one, newest first.
    pub(super) fn later_runs(&self) -> Result<Vec<Record>> {
        let all = self.with_database(|database| database.runs_on(&self.workspace.name))?;
        Ok(all.into_iter().map(|entry| entry.record).take_while(|it| it.id != self.id).collect())
    }

    /// Returns the ids of the runs of this run's thread, starting with the thread's own.
    pub(crate) fn ids_of_thread(&self) -> Result<Vec<String>> {
        let thread = self.read(|entry| entry.record.thread.clone());
        let runs = self.with_database(|database| database.runs_of_thread(&thread))?;
        let ids = runs.iter().map(|entry| &entry.record.id);
        Ok([&thread].into_iter().chain(ids).map(ToString::to_string).collect())
    }

    pub(crate) fn with_database<T>(&self, work: impl FnOnce(&Database) -> T) -> T {
        work(&self.locked().database)
    }

    /// Releases the run's lock, while this process may still be talking to its client.
    pub(crate) fn release(&self) {
        self.locked().lock = None;
    }

    fn locked(&self) -> MutexGuard<'_, Locked> {
        lock(&self.locked)
    }

    /// Runs `effect` between two crash points, at which the crash suite kills the process.
    pub(crate) fn effect<T: StepResult>(&self, name: &str, effect: impl FnOnce() -> T) -> T {
        self.step(name, || crash::around(&self.home, name, effect))
    }

    /// Does `work` as a step of the run's trace.
    pub(crate) fn step<T: StepResult>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        let _span = self.trace.span().entered();
        trace::step(name, || {
            let result = work();
            // The error may quote a stored forge token, which the masker learns only when asked for.
            result.failure().inspect(|_| self.masker().or_warn("read the secrets to mask"));
            result
        })
    }

    /// Starts a sandbox for this run. Its guest is on record before it can run anything.
    pub(crate) fn launch(&self, launcher: Launcher, mut spec: Spec) -> Result<Sandbox> {
        spec.hidden.push(self.home.path().to_owned());
        spec.borrows_proc = !self.home.capabilities().can_mount_proc;
        let guest = self.effect("launch", || launcher.launch(spec))?;
        self.update(|entry| {
            entry.progress.guests.retain(|guest| guest.exists());
            entry.progress.guests.extend(guest.id().cloned());
        })?;
        Ok(guest.ready()?)
    }

    /// Kills the programs that were started on the host for this run, and waits for them.
    pub(crate) fn kill_host_children(&self) -> Result<()> {
        stowbox_sandbox::kill_marked(RUN_MARK, self.id.as_str())
            .cannot("end the run's git processes")
    }

    /// The folder of the run's own git repository.
    pub(crate) fn git_folder(&self) -> PathBuf {
        self.home.scratch(&self.id).join("git")
    }

    /// The host's git, with no credential.
    pub(crate) fn local_git(&self) -> HostGit {
        HostGit::new(&self.credentials.marked(&self.id).0)
    }

    pub(crate) fn origin(&self) -> Result<Option<Origin>> {
        self.unseal_error.clone().map_or(Ok(()), Err)?;
        let (remote, fork) =
            self.read(|entry| (entry.record.repo.clone(), entry.progress.thread.fork.clone()));
        let origin = |remote: Remote| {
            Origin::new(&self.home, &self.credentials, &self.id, &remote, &self.request)?
                .with_fork(fork)
        };
        remote.map(origin).transpose()
    }

    /// Returns the run's own repository, unless the project was never checked out. Only one handle on
    /// it may be in use, so one that is open already is taken.
    pub(crate) fn repo(&self, open: Option<&RunRepo>) -> Result<Option<RunRepo>> {
        match (open, self.origin()?) {
            (None, Some(origin)) => {
                let (repo, rules) =
                    (RunRepo::open(&origin.git(), &self.git_folder())?, self.commit_rules()?);
                Ok(repo.map(|repo| repo.with_commit_rules(rules)))
            }
            _ => Ok(open.cloned()),
        }
    }

    /// Returns the trailers and the signature that the run's commits get.
    pub(crate) fn commit_rules(&self) -> Result<CommitRules> {
        self.request.git.commit_rules(self.read(|entry| entry.record.created_at))
    }

    /// Returns the masker for the run's output.
    pub(crate) fn masker(&self) -> Result<Masker> {
        // Output continues while the database is unreachable. The tokens that were read before stay
        // masked.
        Ok(self.filters(&self.forge_tokens().unwrap_or_default())?.masker.clone())
    }

    /// Returns the scanner for text that goes to the forge.
    pub(crate) fn scanner(&self) -> Result<Scanner> {
        Ok(self.filters(&self.forge_tokens()?)?.scanner.clone())
    }

    /// Treats `detected` as secret from now on. Call it before the sandbox can see those values.
    pub(crate) fn expose(&self, mut detected: Vec<DetectedSecret>) -> Result<()> {
        let mut later = lock(&self.detected_later);
        detected.retain(|it| !later.contains(it) && !self.credentials.detected.contains(it));
        if !detected.is_empty() {
            let record = |database: &Database| {
                ExposedSecrets::record(&self.home, database, &self.workspace.name, &detected)
            };
            self.with_database(|database| database.atomically(record))?;
            self.filters.add(detected.iter().map(DetectedSecret::as_secret))?;
            secret_tags::add(&self.workspace, detected.iter().map(|it| &it.value))?;
            self.expose_to_volumes(detected.iter().map(|it| &it.value))?;
            later.extend(detected);
        }
        Ok(())
    }

    /// Adds `values` to the secrets of each volume that the run has mounted.
    pub(crate) fn expose_to_volumes<'a>(
        &self,
        values: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        self.with_database(|database| {
            volume_secrets::record(&self.home, database, &self.request, values)
        })
    }

    /// Returns the secrets that the workspace's sandboxes have seen.
    pub(crate) fn exposed_values(&self) -> Vec<String> {
        let later = lock(&self.detected_later);
        let detected = self.credentials.detected.iter().chain(later.iter()).map(|it| &it.value);
        self.credentials.exposed.iter().chain(detected).cloned().collect()
    }

    /// The forge's tokens are read each time, since a stored one may have been replaced.
    fn forge_tokens(&self) -> Result<Vec<SecretString>> {
        self.origin()?.map_or(Ok(Vec::new()), |origin| origin.known_tokens())
    }

    fn filters(&self, tokens: &[SecretString]) -> Result<&Filters> {
        let tokens = tokens.iter().map(|token| ("token", token.expose_secret(), Kind::Stored));
        self.filters.add(self.credentials.secret_values().chain(tokens))?;
        Ok(&self.filters)
    }
}
