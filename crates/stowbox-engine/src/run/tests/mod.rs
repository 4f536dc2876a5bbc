//! Tests of the rules for admission, the queue and retention. None starts a sandbox.

mod admission;
mod queue;
mod retention;

use serde_json::Value;
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;
use stowbox_model::progress::RunProgress;
use stowbox_model::protocol::{Attachment, Start};
use stowbox_model::record::Ending;
use stowbox_model::server::submission::Submission;
use stowbox_model::variables::Variables;
use tempfile::TempDir;

use super::admission::Admission;
use super::finisher;
use super::handle::Run;
use crate::service::testing::scratch_engine;
use crate::state::database::{Database, WorkspaceRow};
use crate::state::home::Home;

/// An empty state directory, and a working directory outside it.
struct Scratch {
    home: Home,
    cwd: TempDir,
    _state: TempDir,
}

impl Scratch {
    fn new() -> Self {
        let (_state, engine) = scratch_engine();
        Self { home: engine.home.clone(), cwd: TempDir::new().unwrap(), _state }
    }

    fn database(&self) -> Database {
        Database::open(&self.home).unwrap()
    }

    fn row(&self, name: &WorkspaceName) -> WorkspaceRow {
        self.database().workspace(name).unwrap().unwrap()
    }

    /// Admits a request, which is given in its stored form.
    fn admit(&self, request: &Value) -> Result<Run> {
        self.admit_as(request, None)
    }

    fn admit_as(&self, request: &Value, submission: Option<Submission>) -> Result<Run> {
        let start = Start {
            variables: Variables::default(),
            cwd: self.cwd.path().to_owned(),
            request: serde_json::from_value(request.clone()).unwrap(),
            attachment: Attachment::Detached,
            outlives_client: false,
            submission,
        };
        Admission::check(&self.home, start)?.commit(|_, _, _, _| Ok(()))
    }
}

/// Makes a run `done` after a job that changed its project, or whatever `change` says instead.
fn end(run: &Run, change: impl FnOnce(&mut RunProgress)) {
    run.update_with(|database, entry| {
        entry.record.end(Ending::Exited, Some(0));
        entry.progress.has_run = true;
        change(&mut entry.progress);
        finisher::note_done(database, &run.request, entry)
    })
    .unwrap();
    run.release();
}
