//! Which workspaces are deleted with their run, expire later, or are pinned.

use std::fs;
use std::time::Duration;

use Fate::{Deleted, Expires, Pinned};
use jiff::Timestamp;
use serde_json::{Value, json};
use stowbox_files::Root;
use stowbox_git::{Delivery, Rescue};
use stowbox_model::error::{Error, ErrorKind};
use stowbox_model::progress::{RunProgress, Touched};
use stowbox_model::record::{Ending, State};

use super::{Scratch, end};
use crate::run::handle::Run;
use crate::run::history::History;
use crate::run::{expiry, finisher};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
enum Fate {
    Deleted,
    Expires,
    Pinned,
}

impl Scratch {
    fn fate(&self, run: &Run) -> Fate {
        match self.row(&run.workspace.name).expires_at {
            None => Pinned,
            Some(time) if time <= Timestamp::now() => Deleted,
            Some(_) => Expires,
        }
    }

    fn expire(&self, run: &Run) -> bool {
        run.workspace.expire(&self.home, &self.database()).unwrap()
    }

    /// Takes a run through the whole finisher, after a job that wrote a file or none.
    fn finish(&self, request: &Value, writes_file: bool) -> Run {
        let run = self.admit(request).unwrap();
        run.workspace.make().unwrap();
        if writes_file {
            fs::write(run.workspace.folder(Root::Project).join("work.txt"), "work").unwrap();
        }
        run.amend(|entry| {
            entry.progress.has_run = true;
            entry.record.end(Ending::Exited, Some(0));
        });
        let record = finisher::finish(&run, &|_| {}).unwrap();
        assert_eq!((record.state, record.delivery_error), (State::Done, None));
        run
    }
}

fn changed(_: &mut RunProgress) {}

fn untouched(progress: &mut RunProgress) {
    progress.touched = Touched::Nothing;
}

fn never_started(progress: &mut RunProgress) {
    (progress.has_run, progress.touched) = (false, Touched::Nothing);
}

fn committed(progress: &mut RunProgress) {
    let commit = serde_json::from_value(json!("a".repeat(40))).unwrap();
    progress.rescue = Some(Rescue { commit, ..Rescue::default() });
}

fn pushed(progress: &mut RunProgress) {
    committed(progress);
    progress.delivery = Some(Delivery::default());
}

fn partly_pushed(progress: &mut RunProgress) {
    pushed(progress);
    progress.rescue.as_mut().unwrap().work_remains = true;
}

#[test]
fn a_workspaces_fate_follows_from_its_name_and_its_work() {
    let scratch = Scratch::new();
    let repo = scratch.cwd.path();
    let cases: [(_, fn(&mut RunProgress), _); 12] = [
        (json!({}), changed, Expires),
        (json!({}), untouched, Deleted),
        (json!({"rm": true}), changed, Deleted),
        (json!({"lineage": {"keeps_empty_workspace": true}}), untouched, Expires),
        (json!({"workspace": "a"}), untouched, Pinned),
        (json!({"workspace": "b"}), never_started, Deleted),
        (json!({"workspace": "c", "lineage": {"is_workspace_unnamed": true}}), changed, Expires),
        (json!({"repo": repo}), pushed, Expires),
        (json!({"repo": repo, "rm": true}), pushed, Deleted),
        (json!({"repo": repo, "rm": true}), committed, Pinned),
        (json!({"repo": repo, "rm": true}), partly_pushed, Pinned),
        // No rescue has seen these changes.
        (json!({"repo": repo, "rm": true}), changed, Pinned),
    ];
    for (number, (request, job, expected)) in cases.into_iter().enumerate() {
        let run = scratch.admit(&request).unwrap();
        end(&run, job);
        assert_eq!(scratch.fate(&run), expected, "case {number}: {request}");
        assert_eq!(run.record().workspace_kept, Some(expected != Deleted), "case {number}");
    }
}

#[test]
fn a_failed_start_does_not_delete_a_workspace_that_was_there() {
    let scratch = Scratch::new();
    let first = scratch.finish(&json!({}), true);
    end(&scratch.admit(&json!({"workspace": first.workspace.name})).unwrap(), never_started);
    assert_eq!(scratch.fate(&first), Expires);
}

#[test]
fn unpushed_work_stays_pinned_until_a_later_run_pushes_it() {
    let (scratch, mut fates) = (Scratch::new(), Vec::new());
    let lineage = json!({"is_workspace_unnamed": true});
    let request = json!({"workspace": "w", "repo": scratch.cwd.path(), "lineage": lineage});
    for job in [committed, never_started, untouched, pushed] {
        let run = scratch.admit(&request).unwrap();
        end(&run, job);
        fates.push(scratch.fate(&run));
    }
    assert_eq!(fates, [Pinned, Pinned, Pinned, Expires]);
}

#[test]
fn a_late_delivery_does_not_unpin_a_later_runs_work() {
    let scratch = Scratch::new();
    let late = scratch.admit(&json!({"repo": scratch.cwd.path(), "rm": true})).unwrap();
    let outage = Error::new(ErrorKind::Temporary, "the remote is down");
    late.update(|entry| finisher::note_undelivered(entry, outage)).unwrap();
    let next = json!({"repo": scratch.cwd.path(), "workspace": late.workspace.name});
    end(&scratch.admit(&next).unwrap(), committed);
    end(&late, pushed);
    assert_eq!(scratch.fate(&late), Pinned);
}

#[test]
fn the_finisher_keeps_work_for_the_keep_time_and_deletes_an_unused_workspace() {
    let (scratch, before) = (Scratch::new(), Timestamp::now());
    let [used, unused] = [true, false].map(|it| scratch.finish(&json!({"keep": HOUR}), it));
    let expires_at = scratch.row(&used.workspace.name).expires_at.unwrap();
    assert!((before + HOUR..=Timestamp::now() + HOUR).contains(&expires_at));
    assert!(!scratch.expire(&used) && used.workspace.exists());
    assert!(!unused.workspace.exists());
    assert!(scratch.database().workspace(&unused.workspace.name).unwrap().is_none());
}

#[test]
fn expiry_deletes_folders_checkpoints_and_row_once_no_run_needs_them() {
    let scratch = Scratch::new();
    let (run, database) = (scratch.finish(&json!({}), true), scratch.database());
    let (name, history) = (&run.workspace.name, History::of(&run).unwrap());
    let remains = || {
        let has_row = database.workspace(name).unwrap().is_some();
        [run.workspace.exists(), history.has_checkpoints().unwrap(), has_row]
    };
    expiry::postpone_expiry(&database, name, Duration::ZERO).unwrap();
    let mut entry = database.entry(&run.id).unwrap();
    for (state, is_kept) in [(State::Undelivered, true), (State::Done, false)] {
        entry.record.state = state;
        database.update_run(&entry).unwrap();
        assert_eq!((scratch.expire(&run), remains()), (!is_kept, [is_kept; 3]), "{state:?}");
    }
}

#[test]
fn a_new_run_cancels_the_expiry_and_postponing_starts_none() {
    let scratch = Scratch::new();
    let run = scratch.finish(&json!({}), true);
    scratch.admit(&json!({"workspace": run.workspace.name})).unwrap();
    expiry::postpone_expiry(&scratch.database(), &run.workspace.name, HOUR).unwrap();
    assert_eq!(scratch.fate(&run), Pinned);
}
