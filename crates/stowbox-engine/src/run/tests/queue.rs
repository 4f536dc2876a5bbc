//! Which submitted runs start, wait or are refused.

use std::thread;

use serde_json::{Value, json};
use stowbox_model::error::{ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::record::State::{self, Queued, Starting};
use stowbox_model::server::submission::Submission;

use super::{Scratch, end};
use crate::run::handle::Run;
use crate::run::queue::{MAX_QUEUED, label};
use crate::state::database::Entry;
use crate::state::seal::Seal;

fn submission(capacity: u64, may_wait: bool) -> Submission {
    let id = RunId::random().unwrap();
    Submission {
        id,
        capacity,
        may_wait,
        is_from_queue: false,
        has_webhook: false,
        request_id: None,
    }
}

impl Scratch {
    fn submit(&self, request: &Value, capacity: u64) -> Run {
        let run = self.admit_as(request, Some(submission(capacity, true))).unwrap();
        if run.record().state == Queued {
            run.release();
        }
        run
    }

    /// Submits an empty request, and returns the state that is stored for it.
    fn outcome(&self, submission: Submission) -> Result<State, ErrorKind> {
        let run = self.admit_as(&json!({}), Some(submission)).map_err(|error| error.kind)?;
        Ok(self.database().entry(&run.id).unwrap().record.state)
    }

    fn start_from_queue(&self, run: &Run, capacity: u64) -> Result<State, ErrorKind> {
        let id = run.id.clone();
        self.outcome(Submission { id, is_from_queue: true, ..submission(capacity, false) })
    }
}

#[test]
fn concurrent_submissions_fill_the_capacity_and_the_rest_wait() {
    let scratch = Scratch::new();
    let database = scratch.database();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| scratch.outcome(submission(2, true)).unwrap());
        }
    });
    let counts = || [Starting, Queued].map(|state| database.count_runs(&[state]).unwrap());
    assert_eq!(counts(), [2, 4]);
    assert_eq!(database.workspaces().unwrap().len(), 2, "a queued run has no workspace yet");

    assert_eq!(scratch.outcome(submission(2, false)), Err(ErrorKind::Full));
    assert_eq!(counts(), [2, 4]);
}

#[test]
fn only_a_run_that_cannot_wait_overtakes_the_queue() {
    let scratch = Scratch::new();
    let [running, first] = [(); 2].map(|()| scratch.submit(&json!({}), 1));
    end(&running, |_| {});
    let second = scratch.submit(&json!({}), 1);
    assert_eq!(scratch.database().next_in_queue(9).unwrap(), [first.id, second.id]);
    assert_eq!(scratch.outcome(submission(1, false)), Ok(Starting));
}

#[test]
fn a_run_whose_workspace_is_in_use_keeps_its_place_and_blocks_no_other() {
    let scratch = Scratch::new();
    let [running, blocked, free] =
        ["a", "a", "b"].map(|name| scratch.submit(&json!({"workspace": name}), 1));
    let next = || scratch.database().next_in_queue(1).unwrap().pop();
    assert_eq!(next(), Some(free.id));
    end(&running, |_| {});
    assert_eq!(next(), Some(blocked.id));
}

#[test]
fn a_queued_run_starts_once_and_only_when_there_is_room() {
    let scratch = Scratch::new();
    let [running, queued] = [(); 2].map(|()| scratch.submit(&json!({}), 1));
    let stored = || scratch.database().entry(&queued.id).unwrap().record;
    assert_eq!(scratch.start_from_queue(&queued, 1), Err(ErrorKind::Full));
    assert_eq!((stored().state, stored().keeper_pid), (Queued, None));

    end(&running, |_| {});
    assert_eq!(scratch.start_from_queue(&queued, 1), Ok(Starting));
    assert_eq!(stored().created_at, queued.record().created_at);
    assert_eq!(scratch.start_from_queue(&queued, 9), Err(ErrorKind::Full));
    assert_eq!(stored().state, Starting);
}

#[test]
fn a_queued_runs_variables_are_stored_only_under_seal() {
    let scratch = Scratch::new();
    let run = scratch.submit(&json!({"env": {"COLOUR": "teal"}}), 0);
    let (clear, sealed) = scratch.database().request(&run.id).unwrap();
    assert!(!json!(clear).to_string().contains("teal"));
    let seal = Seal::open(&scratch.home).unwrap();
    let whole: Value = seal.reveal_json(&label(&run.id), &sealed.unwrap()).unwrap();
    assert_eq!(whole["env"]["COLOUR"], "teal");
}

#[test]
fn a_full_queue_refuses() {
    let scratch = Scratch::new();
    let first = scratch.submit(&json!({}), 0);
    let mut copy = first.read(Entry::clone);
    let fill = scratch.database().atomically(|database| {
        (2..MAX_QUEUED).try_for_each(|_| {
            copy.record.id = RunId::random()?;
            database.insert_run(&copy, &first.request, None)
        })
    });
    fill.unwrap();
    assert_eq!(scratch.outcome(submission(0, true)), Ok(Queued));
    assert_eq!(scratch.outcome(submission(0, true)), Err(ErrorKind::Full));
    assert_eq!(scratch.database().count_runs(&[Queued]), Ok(MAX_QUEUED));
}
