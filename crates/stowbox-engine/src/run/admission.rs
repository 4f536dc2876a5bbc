//! Checks a request, and puts it on record before anything is created for it.

use stowbox_git::Remote;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::progress::RunProgress;
use stowbox_model::protocol::Start;
use stowbox_model::record::Record;
use stowbox_model::request::RunRequest;
use stowbox_model::server::submission::Submission;
use stowbox_sandbox::ProcessId;

use super::handle::Run;
use super::history::{self, History};
use super::origin::prepare::prepare;
use super::queue::{self, QueueDecision};
use super::workspace::Workspace;
use super::{agents, limits, owner, secrets, thread};
use crate::config::credentials::Credentials;
use crate::config::exposed::{DetectedSecret, Filters};
use crate::config::{github_app, host_paths, private_keys, request_paths};
use crate::state::crash;
use crate::state::database::{Database, Entry, WorkspaceRow};
use crate::state::home::{Guard, Home, Lock};

/// A request that has passed its checks, and holds its run's lock, but is not on record yet.
pub(crate) struct Admission {
    home: Home,
    database: Database,
    lock: Guard,
    entry: Entry,
    request: RunRequest,
    /// The request before it was resolved, which a queued run is started with.
    as_given: RunRequest,
    credentials: Credentials,
    submission: Option<Submission>,
}

impl Admission {
    /// Validates a request, and takes its run's lock. Nothing is recorded yet.
    pub(crate) fn check(home: &Home, start: Start) -> Result<Self> {
        let Start { variables, cwd, mut request, submission, .. } = start;
        let home = home.clone();
        let id = submission.as_ref().map_or_else(RunId::random, |given| Ok(given.id.clone()))?;
        let as_given = request.clone();
        if let Some(repo) = &request.git.repo {
            host_paths::check_repository(&home, &cwd, repo)?;
        }
        let (remote, login) =
            request.git.repo.as_ref().map(|repo| Remote::parse(repo, &cwd)).transpose()?.unzip();
        request.git.repo = remote.as_ref().map(Remote::to_string);
        let mut credentials = Credentials::new(variables, cwd, login.flatten());

        let model_credential = agents::credential_for(&home, &request, &credentials.variables)?;
        secrets::resolve(&home, &mut request, &mut credentials)?;
        limits::admit(&home, &request.sandbox.limits)?;
        request_paths::resolve(&mut request, &credentials.cwd, &home)?;
        private_keys::check_out_of_reach(
            &request,
            &home,
            &credentials.variables,
            &credentials.cwd,
        )?;
        request_paths::check_on_finish(&request, &home, &credentials.cwd, &credentials.variables)?;
        let app = github_app::settings(&home, &credentials.variables, &credentials.cwd)?;
        let warning = match &remote {
            Some(remote) => prepare(&home, &id, remote, app, (&mut request, &mut credentials))?,
            None => None,
        };
        request.git.identity()?;
        let store =
            history::open_store(&home, request.sandbox.store.as_deref(), &credentials.variables)?;

        credentials.detected = [
            DetectedSecret::in_mounts(&home, &request),
            DetectedSecret::in_attachments(&home, &request),
            DetectedSecret::in_variables(&request.sandbox.env),
        ]
        .concat();
        let filters = Filters::default();
        filters.add(credentials.secret_values())?;
        request.job.task =
            request.job.task.as_deref().map(|task| filters.masker.mask(task).into_owned());
        let database = Database::open(&home)?;
        thread::adopt_branch(&database, &mut request)?;
        if request.has_git() && request.git.branch.is_none() {
            request.git.branch = Some(request.new_branch(&id, |it| filters.scanner.mask(it)));
        }
        let keeper = ProcessId::current().cannot("identify the keeper")?;
        let workspace = request.sandbox.workspace.clone().unwrap_or_else(|| (&id).into());
        let mut record = Record::new(id.clone(), workspace, &request);
        for argument in record.command.iter_mut().flatten() {
            *argument = filters.masker.mask(argument).into_owned();
        }
        record.warnings.extend(warning);
        record.keeper_pid = Some(keeper.pid);
        record.credential = model_credential.map(|credential| credential.description().to_owned());
        (record.repo, record.branch) = (remote, request.git.branch.clone());
        let entry = Entry {
            record,
            progress: RunProgress { keeper: Some(keeper), ..RunProgress::default() },
        };

        owner::check_named(&database, &store, &request)?;
        // With the lock taken first, no sweeper can mistake the new record for a dead keeper's.
        let lock = home.try_lock(Lock::Run(&id))?.ok_or_else(|| {
            Error::new(ErrorKind::Conflict, format_args!("{id} is being started already"))
        })?;
        Ok(Self { home, database, lock, entry, request, as_given, credentials, submission })
    }

    /// Returns the run that is using the workspace, if any.
    pub(crate) fn workspace_holder(&self) -> Result<Option<Entry>> {
        let holder = self.database.active_run(&self.entry.record.workspace)?;
        holder.map(|record| self.database.entry(&record.id)).transpose()
    }

    /// Puts the run on record, either queued or starting. For a run that starts, `on_start` adds
    /// to the same transaction.
    pub(crate) fn commit(
        self,
        on_start: impl FnOnce(&Database, &mut Entry, &RunRequest, &Credentials) -> Result<()>,
    ) -> Result<Run> {
        let Self {
            home,
            database,
            lock,
            mut entry,
            request,
            as_given,
            mut credentials,
            submission,
        } = self;
        let id = entry.record.id.clone();
        let workspace_lock = home.lock(Lock::Workspace(&entry.record.workspace))?;
        let record = |database: &Database| {
            if let Some(submission) = &submission
                && queue::admit_or_queue(
                    submission,
                    &home,
                    database,
                    &mut entry,
                    (&request, &as_given),
                )? == QueueDecision::Queued
            {
                return Ok(());
            }
            let mut row = claim_workspace(&home, database, &mut entry, &request)?;
            credentials.merge_exposed(&home, &mut row)?;
            database.save_workspace(&row)?;
            let sealed =
                request.needs_credentials().then(|| credentials.seal(&home, &id)).transpose()?;
            thread::join(database, &mut entry, &request)?;
            on_start(database, &mut entry, &request, &credentials)?;
            database.insert_run(&entry, &request.without_variables(), sealed.as_deref())
        };
        crash::around(&home, "record", || database.atomically(record))?;
        drop(workspace_lock);
        Ok(Run::new(&home, database, lock, entry, request, credentials))
    }
}

fn claim_workspace(
    home: &Home,
    database: &Database,
    entry: &mut Entry,
    request: &RunRequest,
) -> Result<WorkspaceRow> {
    let name = &entry.record.workspace;
    let existing = database.workspace(name)?;
    existing.iter().try_for_each(|row| owner::check_owner(row, request))?;
    if let Some(active) = database.active_run(name)? {
        return Err(active.workspace_in_use_error());
    }
    // A start that fails removes what it made, and a database can be lost while the work is not.
    let workspace = Workspace::new(home, name.clone());
    let history = History::local(home, workspace.clone());
    let is_named = request.sandbox.workspace.is_some();
    entry.progress.made_workspace =
        existing.is_none() && !(is_named && (workspace.exists() || history.has_checkpoints()?));
    let mut row = existing.unwrap_or_else(|| WorkspaceRow::new(name.clone(), is_named));
    // The fork that an attempt runs on has a name, but not one of the user's.
    row.is_named &= !request.internal.lineage.is_workspace_unnamed;
    (row.expires_at, row.last_run) = (None, Some(entry.record.id.clone()));
    row.project = row.project.or(request.sandbox.project.clone());
    row.repo = entry.record.repo.clone().or(row.repo);
    if row.dir.is_some() {
        history.mark_project_stale()?;
    }
    (row.dir, row.store) = (request.sandbox.dir.clone(), request.sandbox.store.clone());
    Ok(row)
}
