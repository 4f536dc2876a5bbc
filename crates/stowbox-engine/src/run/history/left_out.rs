//! The names of the ignored paths that a checkpoint leaves out, which travel with it.
//!
//! Invariant: a path that a checkpoint leaves out never counts as deleted. A machine that restores a
//! checkpoint first adds its list to its own, and so neither removes nor uploads those paths.

use std::path::Component;

use stowbox_files::Root;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_snapshot::Checkpoint;

use super::ignored::{LABEL, Paths, decode, encode};
use super::store::{History, stored_as};
use crate::state::home::read_at_most;

const ATTACHMENT: &str = "ignored";
/// The file at the top of an uploaded folder that names its ignored paths, each ended by a zero byte.
pub const IGNORED_LIST: &str = ".stowbox-ignored";
const MAX_LIST_BYTES: u64 = 32 << 20;

/// Decodes a list from another machine, without the paths that lead out of the project.
fn decode_untrusted(list: &[u8]) -> Paths {
    let mut paths = decode(list);
    paths.retain(|path| path.components().all(|it| matches!(it, Component::Normal(_))));
    paths
}

impl History {
    /// Returns the list of a checkpoint, if it has one.
    pub(super) fn left_out_of(&self, checkpoint: &Checkpoint) -> Result<Option<Paths>> {
        let list = self.store.attachment(self.name(), &checkpoint.id, ATTACHMENT)?;
        Ok(list.map(|list| decode_untrusted(&list)))
    }

    /// Adopts and removes the [`IGNORED_LIST`] that an upload has brought, if it has one.
    pub(crate) fn adopt_uploaded_list(&self) -> Result<()> {
        let project = self.workspace.open(Root::Project)?;
        let Ok(file) = project.read(IGNORED_LIST) else { return Ok(()) };
        let list = read_at_most(file, MAX_LIST_BYTES + 1).cannot("read the ignored paths")?;
        if list.len() as u64 > MAX_LIST_BYTES {
            return Err(Error::new(ErrorKind::TooLarge, "the list of ignored paths is too long")
                .with_hint("Ignore folders instead of their files, or add --upload-ignored."));
        }
        project.remove(IGNORED_LIST, false)?;
        // What the upload does hold is saved, whatever its list says.
        let paths = decode_untrusted(&list).into_iter();
        self.add_ignored(paths.filter(|path| project.describe(path).is_err()))
    }

    /// Returns this machine's list, and the newest checkpoint's if no restore has adopted that yet.
    pub(super) fn left_out_now(&self) -> Result<Paths> {
        let mut paths = self.ignored()?;
        if self.is_ahead_of_folders()? {
            let newest = self.store.find(self.name(), None)?;
            paths.extend(self.left_out_of(&newest)?.unwrap_or_default());
        }
        Ok(paths)
    }

    /// Gives a list to a checkpoint that this machine took, unless it has one.
    pub(super) fn record_left_out(&self, checkpoint: &Checkpoint, paths: &Paths) -> Result<()> {
        if !paths.is_empty() && self.left_out_of(checkpoint)?.is_none() {
            self.store.attach(self.name(), &checkpoint.id, ATTACHMENT, &encode(paths))?;
        }
        Ok(())
    }

    /// Adds the list of `checkpoint` to this machine's, before the project is made to match it.
    pub(super) fn adopt_left_out(&self, checkpoint: &Checkpoint) -> Result<()> {
        let project = self.workspace.folder(Root::Project);
        match self.left_out_of(checkpoint)? {
            Some(paths) => self.add_ignored(paths),
            // The list is a head of its own, and may still be on its way.
            None if checkpoint.labels.contains_key(LABEL) && project.exists() => {
                self.note_ignored(&project)
            }
            None => Ok(()),
        }
    }

    /// Takes off this machine's list what the newest checkpoint holds, as it does once git tracks
    /// a path. A file that is here stays on it, since a restore would replace the only copy.
    pub(super) fn unlist_saved_paths(&self) -> Result<()> {
        let listed = self.ignored()?;
        if listed.is_empty() {
            return Ok(());
        }
        let snapshot = self.store.snapshot(self.name(), None)?;
        let (project, root) = (self.workspace.folder(Root::Project), stored_as(Root::Project));
        let mut paths = listed.clone();
        paths.retain(|path| {
            project.join(path).symlink_metadata().is_ok()
                || snapshot.list(&root.join(path)).is_err()
        });
        if paths == listed { Ok(()) } else { self.write_list(&paths) }
    }
}
