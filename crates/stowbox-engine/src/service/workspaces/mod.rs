//! What can be done with workspaces, their files and their checkpoints.
//!
//! Each operation works alike on a workspace that is running, stopped, an unused fork or only in
//! the bucket. Reading never restores one. A change is in a checkpoint when the call returns, and
//! reaches the bucket then or, if that fails, with a later sweep.

mod backend;
mod checkpoint_paths;
mod checkpoints;
mod condition;
mod create;
mod edit;
mod files;
mod list;
mod locked;
mod maintenance;
mod masking;
mod mounts;
mod owner;
pub(crate) mod remote;
mod remove;
mod spool;
mod sync;
mod unmaskable;

use std::str::FromStr;
use std::sync::Arc;

use stowbox_model::error::{Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::notes::Notes;

pub use crate::run::history::{IGNORED_LIST, ignored_in};
pub use backend::{Backend, SyncObserver};
pub use checkpoints::{Diff, DiffRange};
pub use condition::Condition;
pub use create::ImportSource;
pub use edit::{Edit, StoredFile};
pub use files::{Archive, Content, OpenFile};
pub use list::{Summary, WorkspaceState};
pub use stowbox_files::sync::{Action, Side, SyncReport};
pub use stowbox_files::{Entry, EntryKind, WorkspacePath};
pub use stowbox_snapshot::{
    Change, ChangeStatus, Checkpoint, Kind, Progress, Pruned, Unit, Verified,
};

use super::engine::Engine;

/// The operations on an engine's workspaces.
pub struct Workspaces<'a> {
    engine: &'a Engine,
    notes: Notes<'a>,
    warnings: Notes<'a>,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
    /// The names of new workspaces are random ones, which no bucket can have.
    has_random_names: bool,
}

impl Engine {
    /// Returns the operations on workspaces.
    pub fn workspaces(&self) -> Workspaces<'_> {
        let (notes, progress) = (&|_: &str| {}, Arc::new(|_: Progress| {}));
        Workspaces { engine: self, notes, warnings: notes, progress, has_random_names: false }
    }
}

impl<'a> Workspaces<'a> {
    /// Sends what is being done to `notes`, and problems in a call that succeeded to `warnings`.
    pub fn with_notes(self, notes: Notes<'a>, warnings: Notes<'a>) -> Self {
        Self { notes, warnings, ..self }
    }

    /// Has long operations report how far they have come, from any thread.
    pub fn with_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// Lets workspaces be made while the bucket is down, for a caller that picks random names.
    pub(crate) fn with_random_names(self) -> Self {
        Self { has_random_names: true, ..self }
    }

    /// Adapts the reports of an import or a sync.
    fn meter(&self, stage: &'static str) -> impl Fn(stowbox_files::Progress) + Sync {
        move |stowbox_files::Progress { done, total }| {
            (self.progress)(Progress { stage, unit: Unit::Bytes, done, total: Some(total) });
        }
    }
}

/// A workspace as it is now or as it was, written `NAME` or `NAME@CHECKPOINT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkspaceRef {
    /// The workspace.
    pub workspace: WorkspaceName,
    /// The start of a checkpoint's id, or `None` for the current files.
    pub checkpoint: Option<String>,
}

impl FromStr for WorkspaceRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, checkpoint) = match text.split_once('@') {
            Some((_, "")) => return Err(Error::invalid("a checkpoint's id must follow the `@`")),
            Some((name, id)) => (name, Some(id.to_owned())),
            None => (text, None),
        };
        Ok(Self { workspace: name.parse()?, checkpoint })
    }
}
