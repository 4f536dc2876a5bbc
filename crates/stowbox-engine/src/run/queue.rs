//! Decides whether a submitted run starts now, or waits in the queue.

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::record::State;
use stowbox_model::request::RunRequest;
use stowbox_model::server::submission::Submission;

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

/// Decides whether the run starts now, within the commit that records it. If not, it is queued.
pub(super) fn admit_or_queue(
    submission: &Submission,
    home: &Home,
    database: &Database,
    entry: &mut Entry,
    (request, as_given): (&RunRequest, &RunRequest),
) -> Result<QueueDecision> {
    let has_room = database.count_runs(&State::LIVE)? < submission.capacity;
    if submission.is_from_queue {
        let queued = database.entry(&submission.id)?.record;
        if queued.state != State::Queued || !has_room {
            return Err(full(submission));
        }
        entry.record.created_at = queued.created_at;
        entry.progress.left_queue_at = Some(jiff::Timestamp::now());
        return database.delete_run(&submission.id).map(|()| QueueDecision::Admitted);
    }
    if submission.has_webhook {
        database.add_pending_webhook(&submission.id)?;
    }
    let waiting = database.count_runs(&[State::Queued])?;
    if has_room && (waiting == 0 || !submission.may_wait) {
        return Ok(QueueDecision::Admitted);
    }
    if !submission.may_wait || waiting >= MAX_QUEUED {
        return Err(full(submission));
    }
    (entry.record.state, entry.record.keeper_pid) = (State::Queued, None);
    entry.progress.keeper = None;
    let sealed = Seal::open(home)?.close_json(&label(&submission.id), as_given)?;
    database.insert_run(entry, &request.without_variables(), Some(&sealed))?;
    Ok(QueueDecision::Queued)
}

fn full(submission: &Submission) -> Error {
    let message = format!("the server is at its limit of {} sandboxes", submission.capacity);
    Error::new(ErrorKind::Full, message)
        .with_hint("Try again later, stop one, or raise `server.max_sandboxes`.")
}
