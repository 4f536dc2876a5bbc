//! Takes, lists, compares, exports and rewinds to a workspace's checkpoints.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_model::error::{Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::progress::Injected;
use stowbox_model::protocol::WorkspaceRequest;
use stowbox_snapshot::{Change, Checkpoint, Note, Retention, Snapshot};
use utoipa::IntoParams;

use super::files::Archive;
use super::locked::{Intent, LockedWorkspace};
use super::masking::ReadKind;
use super::{WorkspaceRef, Workspaces};
use crate::config::host_paths::WrittenFolder;

/// Which two states of a workspace to compare, and which part of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DiffRange {
    /// The earlier checkpoint. By default, the one before `to`; before the first there was nothing.
    pub from: Option<String>,
    /// The later checkpoint. By default, the workspace as it is now.
    pub to: Option<String>,
    /// Only this path and what is below it, such as `project` or `project/src`.
    pub path: Option<String>,
    /// Not this path, nor what is below it, such as `project/.git`.
    pub exclude: Option<String>,
}

impl DiffRange {
    fn covers(&self, path: &Path) -> bool {
        self.path.as_ref().is_none_or(|only| path.starts_with(only))
            && self.exclude.as_ref().is_none_or(|not| not.is_empty() || !path.starts_with(not))
    }
}

/// Two states of a workspace.
pub struct Diff {
    earlier: Option<Snapshot>,
    later: Snapshot,
    span: DiffRange,
    /// Whether the caller may read the contents as well as the names.
    may_patch: Result<()>,
}

impl Diff {
    /// Lists the paths that differ. Each starts with `project`, `home` or `data`.
    pub fn changes(&self) -> Result<Vec<Change>> {
        Ok(self.later.changes_since(self.earlier.as_ref(), &|path| self.span.covers(path))?)
    }

    /// Streams a patch in git's form.
    pub fn patch(&self, out: &mut dyn Write) -> Result<()> {
        self.may_patch.clone()?;
        Ok(self.later.patch_since(self.earlier.as_ref(), &|path| self.span.covers(path), out)?)
    }
}

impl Workspaces<'_> {
    /// Takes a checkpoint. One that has a `message` outlasts the default retention.
    pub fn checkpoint(&self, name: &WorkspaceName, message: Option<&str>) -> Result<Checkpoint> {
        self.engine.principal.check_may_write()?;
        let mut note = Note::from(message.unwrap_or("checkpoint"));
        note.labels.extend(message.and(Retention::default().label).map(|key| (key, "yes".into())));
        self.change(name, |locked| {
            locked.fill()?;
            locked.checkpoint(note.clone(), false)
        })
    }

    /// Takes a checkpoint if the files differ from the newest one.
    pub(crate) fn save_if_changed(&self, name: &WorkspaceName) -> Result<()> {
        self.change(name, |locked| locked.save("periodic").map(drop))
    }

    /// Lists the checkpoints, oldest first.
    pub fn history(&self, name: &WorkspaceName) -> Result<Vec<Checkpoint>> {
        self.open(name, Intent::Read)?.checkpoints()
    }

    /// Returns what is attached to the checkpoint `id` as `attachment`.
    pub(crate) fn attachment(
        &self,
        name: &WorkspaceName,
        id: &str,
        attachment: &str,
    ) -> Result<Option<Vec<u8>>> {
        let history = &self.open(name, Intent::Read)?.history;
        Ok(history.store.attachment(history.name(), id, attachment)?)
    }

    /// Compares two states of a workspace, or a part of them.
    pub fn compare(&self, name: &WorkspaceName, span: &DiffRange) -> Result<Diff> {
        let to = span.to.as_deref();
        loop {
            let locked =
                self.open(name, if to.is_some() { Intent::Read } else { Intent::Write })?;
            let from = span.from.clone().map_or_else(|| locked.id_before(to), |id| Ok(Some(id)))?;
            let earlier = from.map(|id| locked.snapshot(&id)).transpose()?;
            let later = to.map_or_else(|| locked.live_snapshot(), |id| locked.snapshot(id));
            if !locked.failed_as_sandbox_ended(&later)? {
                let later = self.masked(name, ReadKind::Patch, later?)?;
                let check = |what| {
                    let mut both = earlier.iter().chain([&later]);
                    both.try_for_each(|snapshot| self.check_snapshot(name, what, snapshot))
                };
                check(ReadKind::Listing)?;
                let may_patch = check(ReadKind::Patch);
                return Ok(Diff { earlier, later, span: span.clone(), may_patch });
            }
        }
    }

    /// Takes a workspace back to a checkpoint, after saving what it holds. Only with `force` does
    /// it rewrite a host folder, and then never its `.git`.
    pub fn rewind(&self, name: &WorkspaceName, id: &str, force: bool) -> Result<Checkpoint> {
        self.engine.principal.check_may_write()?;
        self.change(name, |locked| {
            let id = locked.find(id)?.id;
            let host_folder = locked.host_folder(Root::Project)?;
            if let Some(folder) = host_folder.filter(|_| !force) {
                let message = format!("{name} works in the host folder {}", folder.display());
                return Err(Error::conflict(message)
                    .with_hint("Add --force to rewind the files there. Its .git is left alone."));
            }
            let begin = |folder| WrittenFolder::begin(&self.engine.home, folder);
            let _written = host_folder.map(begin).transpose()?;
            match locked.ask(WorkspaceRequest::Rewind { id: id.clone() })? {
                Some(rewound) => Ok(rewound),
                None => self.rewind_stopped(locked, &id),
            }
        })
    }

    fn rewind_stopped(&self, locked: &mut LockedWorkspace, id: &str) -> Result<Checkpoint> {
        locked.note_change()?;
        let history = &locked.history;
        history.record_pending_upload()?;
        if history.is_ahead_of_folders()? && locked.row.dir.is_none() {
            // The folders are filled when they are next used.
            return history.rewind(id, None, Note::default());
        }
        let rewound = history.rewind(id, Some(&Injected::default()), Note::default())?;
        match history.put_conversation_back(&rewound.id, self.warnings)? {
            true => locked.save(&format!("rewind the conversation to {id}")),
            false => Ok(rewound),
        }
    }

    /// Finds all of a workspace as a plain tar, with the top folders `project`, `home` and `data`.
    pub fn export(&self, reference: &WorkspaceRef) -> Result<Archive> {
        let snapshot =
            self.with_checkpoint(reference, "export", |locked, id| locked.snapshot(id))?;
        let snapshot = self.masked(&reference.workspace, ReadKind::Archive, snapshot)?;
        Ok(Archive { snapshot, part: None })
    }

    /// Calls `work` with the id of the checkpoint that holds `reference`, which is taken if need be.
    pub(super) fn with_checkpoint<T>(
        &self,
        reference: &WorkspaceRef,
        message: &str,
        work: impl Fn(&LockedWorkspace, &str) -> Result<T>,
    ) -> Result<T> {
        match &reference.checkpoint {
            Some(id) => {
                let locked = self.open(&reference.workspace, Intent::Read)?;
                work(&locked, &locked.find(id)?.id)
            }
            None => self.change(&reference.workspace, |locked| {
                let id = locked.save(message)?.id;
                work(locked, &id)
            }),
        }
    }
}

impl LockedWorkspace<'_> {
    fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        match self.history.has_checkpoints()? {
            true => Ok(self.history.store.history(self.history.name())?),
            false => Ok(Vec::new()),
        }
    }

    /// Returns the id of the checkpoint before `later`, or before the current files.
    fn id_before(&self, later: Option<&str>) -> Result<Option<String>> {
        let later = later.map(|id| self.find(id)).transpose()?.map(|found| found.id);
        let ids = self.checkpoints()?.into_iter().map(|checkpoint| checkpoint.id);
        Ok(ids.take_while(|id| Some(id) != later.as_ref()).last())
    }

    /// Opens the current files for reading, and adds nothing to the history.
    fn live_snapshot(&self) -> Result<Snapshot> {
        self.host_folder(Root::Project)?;
        if self.remote_run().is_some() {
            // A checkpoint is the only way to get all the files from another machine.
            let request =
                WorkspaceRequest::Checkpoint { note: "diff".into(), only_if_changed: true };
            return self
                .snapshot(&self.ask::<Checkpoint>(request)?.map(|it| it.id).unwrap_or_default());
        }
        let (history, name) = (&self.history, self.history.name());
        Ok(match history.is_ahead_of_folders()? {
            true => history.store.snapshot(name, None)?,
            false => {
                history.store.snapshot_of_folders(name, &history.folders(&self.injected()?)?)?
            }
        })
    }
}
