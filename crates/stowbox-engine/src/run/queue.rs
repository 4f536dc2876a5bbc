//! Decides whether a submitted run starts now, or waits in the queue.

use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::RunId;
use crate::model::record::State;
use crate::model::request::RunRequest;
use crate::model::server::submission::Submission;
use crate::state::database::{Database, Entry};
use crate::state::home::Home;
use crate::state::seal::Seal;

pub(super) const MAX_QUEUED: u64 = 10_000;

/// Whether a submitted run starts now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueueDecision {
    Admitted,
    Queued,
}

pub(crate) fn label(id: &RunId) -> String {
    format!("the queued run {id}")
}

impl Submission {
    /// Decides whether the run starts now, within the commit that records it. If not, it is queued.
    pub(super) fn admit_or_queue(
        &self,
        home: &Home,
        database: &Database,
        entry: &mut Entry,
        (request, as_given): (&RunRequest, &RunRequest),
    ) -> Result<QueueDecision> {
        let has_room = database.count_runs(&State::LIVE)? < self.capacity;
        if self.is_from_queue {
            let queued = database.entry(&self.id)?.record;
            if queued.state != State::Queued || !has_room {
                return Err(self.full());
            }
            entry.record.created_at = queued.created_at;
            entry.progress.left_queue_at = Some(jiff::Timestamp::now());
            return database.delete_run(&self.id).map(|()| QueueDecision::Admitted);
        }
        if self.has_webhook {
            database.add_pending_webhook(&self.id)?;
        }
        let waiting = database.count_runs(&[State::Queued])?;
        if has_room && (waiting == 0 || !self.may_wait) {
            return Ok(QueueDecision::Admitted);
        }
        if !self.may_wait || waiting >= MAX_QUEUED {
            return Err(self.full());
        }
        (entry.record.state, entry.record.keeper_pid) = (State::Queued, None);
        entry.progress.keeper = None;
        let sealed = Seal::open(home)?.close_json(&label(&self.id), as_given)?;
        database.insert_run(entry, &request.without_variables(), Some(&sealed))?;
        Ok(QueueDecision::Queued)
    }

    fn full(&self) -> Error {
        let message = format!("the server is at its limit of {} sandboxes", self.capacity);
        Error::new(ErrorKind::Full, message)
            .with_hint("Try again later, stop one, or raise `server.max_sandboxes`.")
    }
}
