//! Runs that a server starts: once for each idempotency key, and in turn when it is full.
//!
//! A queued run is a record in state `queued`, with its whole request sealed beside it. Its keeper
//! replaces that record in the commit that admits it, so it starts once however many servers try.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::home::{Home, Lock};
use crate::names::RunId;
use crate::protocol::Attachment;
use crate::record::{Ending, Record, State};
use crate::request::RunRequest;
use crate::seal::Seal;
use crate::state::{Database, Entry};
use crate::workspaces::owner;

const LONGEST_QUEUE: u64 = 10_000;
const LONGEST_KEY: usize = 255;
const KEY_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// What a keeper is told when a server starts it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Submission {
    pub(crate) id: RunId,
    capacity: u64,
    /// The run is on record as `queued`.
    pub(crate) is_from_queue: bool,
    /// It may wait in the queue, since nobody is attached to it.
    may_wait: bool,
    is_announced: bool,
}

/// Where a submitted run stands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Admitted,
    Queued,
}

impl Submission {
    /// Decides whether the run starts now, within the commit that records it. If not, it is queued.
    pub(crate) fn place(
        &self,
        home: &Home,
        database: &Database,
        entry: &mut Entry,
        (request, as_given): (&RunRequest, &RunRequest),
    ) -> Result<Place> {
        let has_room = database.count_runs(&State::LIVE)? < self.capacity;
        if self.is_from_queue {
            let queued = database.entry(&self.id)?.record;
            if queued.state != State::Queued || !has_room {
                return Err(self.full());
            }
            entry.record.created_at = queued.created_at;
            return database.delete_run(&self.id).map(|()| Place::Admitted);
        }
        if self.is_announced {
            database.add_announcement(&self.id)?;
        }
        let waiting = database.count_runs(&[State::Queued])?;
        if has_room && (waiting == 0 || !self.may_wait) {
            return Ok(Place::Admitted);
        }
        if !self.may_wait || waiting >= LONGEST_QUEUE {
            return Err(self.full());
        }
        (entry.record.state, entry.record.keeper_pid) = (State::Queued, None);
        entry.progress.keeper = None;
        let sealed = Seal::open(home)?.close_json(&label(&self.id), as_given)?;
        database.insert_run(entry, &request.without_variables(), Some(&sealed))?;
        Ok(Place::Queued)
    }

    fn full(&self) -> Error {
        Error::new(
            ErrorKind::Full,
            format_args!("the server is at its limit of {} sandboxes", self.capacity),
        )
        .with_hint("Try again later, stop one, or raise `server.max_sandboxes`.")
    }
}

impl Engine {
    /// Starts a run in the background, or queues it, and returns its record. A sandbox with no job is
    /// never queued, and is up on return.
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
        let key = digest(&(self.caller(), key))?;
        let _turn = self.home.lock(Lock::Submission(&key))?;
        let database = self.database()?;
        let asked = digest(asked)?;
        let (id, first_asked) = database.claim_key(&key, &RunId::random()?, &asked)?;
        match self.show(id.as_str()) {
            Err(error) if error.kind == ErrorKind::NotFound => {
                // Nothing came of an earlier try, so the key is free for a corrected request.
                if first_asked != asked {
                    database.reuse_key(&key, &asked)?;
                }
                self.submit_as(id, make()?)
            }
            Ok(_) if first_asked != asked => Err(Error::new(
                ErrorKind::Conflict,
                format_args!("this idempotency key started {id}, with another request"),
            )),
            found => found,
        }
    }

    pub(crate) fn submit_as(&self, id: RunId, request: RunRequest) -> Result<Record> {
        let submission = Submission { may_wait: request.has_job(), ..self.submission(id) };
        self.start_as(request, Attachment::Detached, Some(submission))?.wait(drop)
    }

    pub(crate) fn submission(&self, id: RunId) -> Submission {
        let settings = self.server_settings();
        Submission {
            id,
            capacity: if self.serving.is_some() { settings.max_sandboxes } else { u64::MAX },
            is_from_queue: false,
            may_wait: false,
            is_announced: settings.webhook.is_some(),
        }
    }

    /// Starts as many queued runs as there is room for, oldest first, and returns their records.
    pub fn start_queued(&self) -> Result<Vec<Record>> {
        let database = self.database()?;
        if database.count_runs(&[State::Queued])? == 0 {
            return Ok(Vec::new());
        }
        let taken = database.count_runs(&State::LIVE)?;
        let room = self.server_settings().max_sandboxes.saturating_sub(taken);
        let mut started = Vec::new();
        for id in database.next_in_queue(room)? {
            match self.start_from_queue(&database, &id) {
                Ok(record) => started.push(record),
                // It keeps its place, unless another server has started it.
                Err(Error {
                    kind: ErrorKind::Full | ErrorKind::Conflict | ErrorKind::Temporary,
                    ..
                }) => {}
                Err(error) => started.extend(self.end_queued(&id, Some(error))?),
            }
        }
        Ok(started)
    }

    fn start_from_queue(&self, database: &Database, id: &RunId) -> Result<Record> {
        let sealed = database.request(id)?.1.unwrap_or_default();
        let request: RunRequest = Seal::open(&self.home)?.reveal_json(&label(id), &sealed)?;
        if let Some(row) = database.workspace(&database.entry(id)?.record.workspace)? {
            // Unlike a workspace that is in use, this does not pass.
            owner::check_owner(&row, &request)
                .map_err(|error| Error { kind: ErrorKind::Invalid, ..error })?;
        }
        let submission = Submission { is_from_queue: true, ..self.submission(id.clone()) };
        self.start_as(request, Attachment::Detached, Some(submission))?.wait(drop)
    }

    /// Ends a run that is still queued, as stopped or with the error that keeps it from starting.
    pub(crate) fn end_queued(&self, id: &RunId, error: Option<Error>) -> Result<Option<Record>> {
        self.database()?.atomically(|database| {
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
            database.update_run(&entry).map(|()| Some(entry.record))
        })
    }

    pub(crate) fn forget_old_keys(&self) -> Result<()> {
        self.database()?.delete_keys_before(Timestamp::now() - KEY_LIFETIME)
    }
}

fn label(id: &RunId) -> String {
    format!("the queued run {id}")
}

fn digest(value: &impl Serialize) -> Result<String> {
    Ok(blake3::hash(&serde_json::to_vec(value).cannot("read the request")?).to_hex().to_string())
}
