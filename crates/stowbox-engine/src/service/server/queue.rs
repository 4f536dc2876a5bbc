//! Runs that a server starts: once for each idempotency key, and in order when it is full.
//!
//! A queued run is a record in state `queued`, with its whole request sealed beside it. Its keeper
//! replaces that record in the commit that admits it, so it starts once however many servers try.

use jiff::Timestamp;
use serde::Serialize;
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::protocol::Attachment;
use stowbox_model::record::{Ending, Record, State};
use stowbox_model::request::RunRequest;
use stowbox_model::server::submission::Submission;

use crate::run::owner;
use crate::run::queue::label;
use crate::service::engine::handle;
use crate::state::database::Database;
use crate::state::home::Lock;
use crate::state::seal::Seal;
use crate::state::trace;

const LONGEST_KEY: usize = 255;

handle! {
    /// The operations on server's queue.
    pub fn queue() -> Queue
}

impl Queue<'_> {
    /// Starts a run in the background, or queues it, and returns its record. A sandbox with no job
    /// is never queued, and is up on return.
    pub(crate) fn submit(&self, request: RunRequest) -> Result<Record> {
        self.submit_as(RunId::random()?, request)
    }

    /// Submits what `make` returns, unless this caller has submitted under `key` within a day: then
    /// that run is returned. `asked` is what the caller sent, which must be the same each time.
    pub fn submit_once(
        &self,
        key: Option<&str>,
        asked: &impl Serialize,
        make: impl FnOnce() -> Result<RunRequest>,
    ) -> Result<Record> {
        let Some(key) = key else { return self.submit(make()?) };
        if !(1..=LONGEST_KEY).contains(&key.len()) {
            return Err(Error::invalid(format_args!(
                "an idempotency key has 1 to {LONGEST_KEY} bytes"
            )));
        }
        let key = digest(&(self.engine.principal.token(), key))?;
        let _lock = self.engine.home.lock(Lock::Submission(&key))?;
        let database = self.engine.database()?;
        let asked = digest(asked)?;
        let (id, first_asked) = database.claim_key(&key, &RunId::random()?, &asked)?;
        match self.engine.runs().get(id.as_str()) {
            Err(error) if error.kind == ErrorKind::NotFound => {
                // No earlier try started a run, so the key is free for a corrected request.
                if first_asked != asked {
                    database.reuse_key(&key, &asked)?;
                }
                self.submit_as(id, make()?)
            }
            Ok(_) if first_asked != asked => Err(Error::conflict(format_args!(
                "this idempotency key started {id}, with another request"
            ))),
            found => found,
        }
    }

    pub(crate) fn submit_as(&self, id: RunId, request: RunRequest) -> Result<Record> {
        let submission = Submission { may_wait: request.has_job(), ..self.submission(id) };
        self.engine.runs().start_as(request, Attachment::Detached, Some(submission))?.wait(drop)
    }

    pub(crate) fn submission(&self, id: RunId) -> Submission {
        let settings = &self.engine.server_settings;
        let is_served = self.engine.principal.is_served();
        Submission {
            id,
            capacity: if is_served { settings.max_sandboxes } else { u64::MAX },
            is_from_queue: false,
            may_wait: false,
            has_webhook: settings.webhook.is_some(),
            request_id: trace::request_id(),
        }
    }

    /// Starts as many queued runs as there is room for, oldest first, and returns their records.
    pub fn start_waiting(&self) -> Result<Vec<Record>> {
        use ErrorKind::{Conflict, Full, Temporary};
        let database = self.engine.database()?;
        if database.count_runs(&[State::Queued])? == 0 {
            return Ok(Vec::new());
        }
        let taken = database.count_runs(&State::LIVE)?;
        let room = self.engine.server_settings.max_sandboxes.saturating_sub(taken);
        let mut started = Vec::new();
        for id in database.next_in_queue(room)? {
            match self.start_from_queue(&database, &id) {
                Ok(record) => started.push(record),
                // It keeps its place, unless another server has started it.
                Err(Error { kind: Full | Conflict | Temporary, .. }) => {}
                Err(error) => started.extend(self.end(&id, Some(error))?),
            }
        }
        Ok(started)
    }

    fn start_from_queue(&self, database: &Database, id: &RunId) -> Result<Record> {
        let sealed = database.request(id)?.1.unwrap_or_default();
        let request: RunRequest =
            Seal::open(&self.engine.home)?.reveal_json(&label(id), &sealed)?;
        if let Some(row) = database.workspace(&database.entry(id)?.record.workspace)? {
            // A wrong owner is permanent, so fail the run.
            owner::check_owner(&row, &request)
                .map_err(|error| Error { kind: ErrorKind::Invalid, ..error })?;
        }
        let submission = Submission { is_from_queue: true, ..self.submission(id.clone()) };
        self.engine.runs().start_as(request, Attachment::Detached, Some(submission))?.wait(drop)
    }

    /// Ends a run that is still queued, as stopped or with the error that keeps it from starting.
    pub(crate) fn end(&self, id: &RunId, error: Option<Error>) -> Result<Option<Record>> {
        self.engine.database()?.atomically(|database| {
            let mut entry = database.entry(id)?;
            if entry.record.state != State::Queued {
                return Ok(None);
            }
            let ending = if error.is_some() { Ending::StartFailed } else { Ending::Stopped };
            let code =
                error.as_ref().map_or(ErrorKind::Failed, |error| error.kind).start_failure_code();
            entry.record.end(ending, Some(code));
            (entry.record.state, entry.record.error) = (State::Done, error);
            entry.record.branch = None;
            entry.progress.due_at =
                Some(after(Timestamp::now(), database.request(id)?.0.sandbox.keep));
            database.update_run(&entry).map(|()| Some(entry.record))
        })
    }
}

fn digest(value: &impl Serialize) -> Result<String> {
    Ok(blake3::hash(&serde_json::to_vec(value).cannot("read the request")?).to_hex().to_string())
}
