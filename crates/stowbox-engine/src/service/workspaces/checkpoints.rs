//! A workspace's past: taking, listing, comparing, exporting and going back to checkpoints.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_snapshot::{Change, Checkpoint, Note, Retention, Snapshot};
use utoipa::IntoParams;

use super::files::Archive;
use super::held::{Held, Need};
use super::masking::Reading;
use super::{Moment, Workspaces};
use crate::config::host_paths::WrittenFolder;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::WorkspaceName;
use crate::model::progress::Injected;
use crate::model::protocol::WorkspaceRequest;

/// Which two states of a workspace to compare, and which part of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Span {
    /// The earlier checkpoint. By default, the one before `to`; before the first there was nothing.
    pub from: Option<String>,
    /// The later checkpoint. By default, the workspace as it is now.
    pub to: Option<String>,
    /// Only this path and what is below it, such as `project` or `project/src`.
    pub path: Option<String>,
    /// Not this path, nor what is below it, such as `project/.git`.
    pub exclude: Option<String>,
}

impl Span {
    fn covers(&self, path: &Path) -> bool {
        self.path.as_ref().is_none_or(|only| path.starts_with(only))
            && self.exclude.as_ref().is_none_or(|not| not.is_empty() || !path.starts_with(not))
    }
}

/// Two states of a workspace.
pub struct Difference {
    earlier: Option<Snapshot>,
    later: Snapshot,
    span: Span,
    /// Whether the caller may read the contents as well as the names.
    may_patch: Result<()>,
}

impl Difference {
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
        self.change(name, |held| {
            held.fill()?;
            held.checkpoint(note.clone(), false)
        })
    }

    /// Takes a checkpoint if the files differ from the newest one.
    pub(crate) fn save_if_changed(&self, name: &WorkspaceName) -> Result<()> {
        self.change(name, |held| held.present("periodic").map(drop))
    }

    /// Lists the checkpoints, oldest first.
    pub fn history(&self, name: &WorkspaceName) -> Result<Vec<Checkpoint>> {
        self.open(name, Need::Look)?.checkpoints()
    }

    /// Compares two states of a workspace, or a part of them.
    pub fn compare(&self, name: &WorkspaceName, span: &Span) -> Result<Difference> {
        let to = span.to.as_deref();
        loop {
            let held = self.open(name, if to.is_some() { Need::Look } else { Need::Settled })?;
            let from = span.from.clone().map_or_else(|| held.id_before(to), |id| Ok(Some(id)))?;
            let earlier = from.map(|id| held.snapshot(&id)).transpose()?;
            let later = to.map_or_else(|| held.unsaved_present(), |id| held.snapshot(id));
            if !held.lost_its_sandbox(&later)? {
                let later = self.masked(name, Reading::Patch, later?)?;
                let check = |what| {
                    let mut both = earlier.iter().chain([&later]);
                    both.try_for_each(|snapshot| self.check_snapshot(name, what, snapshot))
                };
                check(Reading::Listing)?;
                let may_patch = check(Reading::Patch);
                return Ok(Difference { earlier, later, span: span.clone(), may_patch });
            }
        }
    }

    /// Takes a workspace back to a checkpoint, after saving what it holds. Only with `force` does
    /// it rewrite a host folder, and then never its `.git`.
    pub fn rewind(&self, name: &WorkspaceName, id: &str, force: bool) -> Result<Checkpoint> {
        self.engine.principal.check_may_write()?;
        self.change(name, |held| {
            let id = held.find(id)?.id;
            let host_folder = held.host_folder(Root::Project)?;
            if let Some(folder) = host_folder.filter(|_| !force) {
                let message = format!("{name} works in the host folder {}", folder.display());
                return Err(Error::new(ErrorKind::Conflict, message)
                    .with_hint("Add --force to rewind the files there. Its .git is left alone."));
            }
            let begin = |folder| WrittenFolder::begin(&self.engine.home, folder);
            let _written = host_folder.map(begin).transpose()?;
            match held.ask(WorkspaceRequest::Rewind { id: id.clone() })? {
                Some(rewound) => Ok(rewound),
                None => self.rewind_stopped(held, &id),
            }
        })
    }

    fn rewind_stopped(&self, held: &mut Held, id: &str) -> Result<Checkpoint> {
        held.note_change()?;
        let history = &held.history;
        history.record_pending_upload()?;
        if history.is_ahead_of_folders()? && held.row.dir.is_none() {
            // The folders are filled when they are next used.
            return history.rewind(id, None, Note::default());
        }
        let rewound = history.rewind(id, Some(&Injected::default()), Note::default())?;
        match history.put_conversation_back(&rewound.id, self.warnings)? {
            true => held.present(&format!("rewind the conversation to {id}")),
            false => Ok(rewound),
        }
    }

    /// Finds all of a workspace as a plain tar, with the top folders `project`, `home` and `data`.
    pub fn export(&self, moment: &Moment) -> Result<Archive> {
        let snapshot = self.with_checkpoint(moment, "export", |held, id| held.snapshot(id))?;
        let snapshot = self.masked(&moment.workspace, Reading::Archive, snapshot)?;
        Ok(Archive { snapshot, part: None })
    }

    /// Calls `work` with the id of the checkpoint that holds `moment`, which is taken if need be.
    pub(super) fn with_checkpoint<T>(
        &self,
        moment: &Moment,
        occasion: &str,
        work: impl Fn(&Held, &str) -> Result<T>,
    ) -> Result<T> {
        match &moment.checkpoint {
            Some(id) => {
                let held = self.open(&moment.workspace, Need::Look)?;
                work(&held, &held.find(id)?.id)
            }
            None => self.change(&moment.workspace, |held| {
                let id = held.present(occasion)?.id;
                work(held, &id)
            }),
        }
    }
}

impl Held<'_> {
    fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        match self.history.has_checkpoints()? {
            true => Ok(self.history.store.history(self.history.name())?),
            false => Ok(Vec::new()),
        }
    }

    /// Returns the id of the checkpoint before `later`, or before the present.
    fn id_before(&self, later: Option<&str>) -> Result<Option<String>> {
        let later = later.map(|id| self.find(id)).transpose()?.map(|found| found.id);
        let ids = self.checkpoints()?.into_iter().map(|checkpoint| checkpoint.id);
        Ok(ids.take_while(|id| Some(id) != later.as_ref()).last())
    }

    /// Opens the present for reading, and adds nothing to the history.
    fn unsaved_present(&self) -> Result<Snapshot> {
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
