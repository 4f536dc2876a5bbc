//! A workspace's past: taking, listing, comparing, exporting and going back to checkpoints.

use std::io::Write;

use stowbox_files::Root;
use stowbox_snapshot::{Change, Checkpoint, Note, Retention, Snapshot};

use super::held::{Held, Need};
use super::{Content, Moment, Workspaces};
use crate::error::{Error, ErrorKind, Result};
use crate::injection::Injected;
use crate::keeper::checkpoints::WorkspaceRequest;
use crate::names::WorkspaceName;

/// Two states of a workspace.
pub struct Difference {
    earlier: Snapshot,
    later: Snapshot,
}

impl Difference {
    /// Lists the paths that differ. Each starts with `project`, `home` or `data`.
    pub fn changes(&self) -> Result<Vec<Change>> {
        Ok(self.earlier.diff(&self.later)?)
    }

    /// Streams a patch in git's form.
    pub fn patch(&self, out: &mut dyn Write) -> Result<()> {
        Ok(self.earlier.patch(&self.later, out)?)
    }
}

impl Workspaces<'_> {
    /// Takes a checkpoint. One that has a `message` outlasts the default retention.
    pub fn checkpoint(&self, name: &WorkspaceName, message: Option<&str>) -> Result<Checkpoint> {
        let mut note = Note::from(message.unwrap_or("checkpoint"));
        note.labels.extend(message.and(Retention::default().label).map(|key| (key, "yes".into())));
        self.change(name, |held| {
            held.fill()?;
            held.checkpoint(note.clone(), false)
        })
    }

    /// Lists the checkpoints, oldest first.
    pub fn history(&self, name: &WorkspaceName) -> Result<Vec<Checkpoint>> {
        let history = self.open(name, Need::Look)?.history;
        match history.has_checkpoints()? {
            true => Ok(history.store.history(name.as_str())?),
            false => Ok(Vec::new()),
        }
    }

    /// Compares the checkpoint `from` with `to`, or else with the present.
    pub fn diff(&self, name: &WorkspaceName, from: &str, to: Option<&str>) -> Result<Difference> {
        loop {
            let held = self.open(name, if to.is_some() { Need::Look } else { Need::Settled })?;
            let earlier = held.snapshot(from)?;
            let later = to.map_or_else(|| held.unsaved_present(), |id| held.snapshot(id));
            if !held.lost_its_sandbox(&later)? {
                return Ok(Difference { earlier, later: later? });
            }
        }
    }

    /// Takes a workspace back to a checkpoint, after saving what it holds. Only with `force` does
    /// it rewrite a host folder, and then never its `.git`.
    pub fn rewind(&self, name: &WorkspaceName, id: &str, force: bool) -> Result<Checkpoint> {
        self.change(name, |held| {
            let id = held.find(id)?.id;
            let host_folder = held.history.workspace.host_folder(Root::Project);
            if let Some(folder) = host_folder.filter(|_| !force) {
                let message = format!("{name} works in the host folder {}", folder.display());
                return Err(Error::new(ErrorKind::Conflict, message)
                    .with_hint("Add --force to rewind the files there. Its .git is left alone."));
            }
            match held.ask(WorkspaceRequest::Rewind { id: id.clone() })? {
                Some(rewound) => Ok(rewound),
                None => self.rewind_stopped(held, &id),
            }
        })
    }

    fn rewind_stopped(&self, held: &mut Held, id: &str) -> Result<Checkpoint> {
        held.note_change()?;
        let history = &held.history;
        history.leave_errand()?;
        if history.is_ahead_of_folders()? && held.row.dir.is_none() {
            // The folders are filled when they are next used.
            return history.rewind(id, &[], Note::default());
        }
        let rewound =
            history.rewind(id, &history.folders(&Injected::default()), Note::default())?;
        match history.put_conversation_back(&rewound.id, self.warnings)? {
            true => held.present(&format!("rewind the conversation to {id}")),
            false => Ok(rewound),
        }
    }

    /// Finds all of a workspace as a plain tar, with the top folders `project`, `home` and `data`.
    pub fn export(&self, moment: &Moment) -> Result<Content<'_>> {
        let snapshot = self.with_checkpoint(moment, "export", |held, id| held.snapshot(id))?;
        Ok(Content(Box::new(move |out| Ok(snapshot.export(out)?))))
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
    /// Opens the present for reading, and adds nothing to the history.
    fn unsaved_present(&self) -> Result<Snapshot> {
        let (history, name) = (&self.history, self.history.name());
        Ok(match history.is_ahead_of_folders()? {
            true => history.store.snapshot(name, None)?,
            false => {
                history.store.snapshot_of_folders(name, &history.folders(&self.injected()?))?
            }
        })
    }
}
