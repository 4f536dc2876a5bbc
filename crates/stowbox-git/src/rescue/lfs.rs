//! Takes LFS content out of the project, and learns whether the remote will have it.

use std::collections::BTreeSet;
use std::io::{self, Read};

use super::project::Project;
use crate::ledger::Lender;
use crate::lfs::Pointer;
use crate::process::Job;
use crate::refs::Refs;
use crate::vet::{ContentSource, Plaintext};
use crate::{Error, Oid, Reason, Result};

/// The content in the project's git directory.
pub(super) struct ProjectStore<'a> {
    pub(super) project: &'a Project<'a>,
    pub(super) obstacle: Option<Reason>,
}

impl ContentSource for ProjectStore<'_> {
    fn bring(&self, wanted: &BTreeSet<&Pointer>) -> Result<()> {
        let store = self.project.repo.new_content();
        let mut room = if wanted.is_empty() { 0 } else { store.room()? };
        for pointer in wanted.iter().filter(|pointer| !store.has(pointer)) {
            let Some(left) = room.checked_sub(pointer.size) else { continue };
            let read = r#"set -- smudge "$LFS_GIT_DIR"; eval "$LFS_FILTER""#;
            let text = io::Cursor::new(pointer.to_string());
            let mut content = self.project.script("reading an LFS file", read).start(text)?;
            if store.receive(pointer, &mut content)? {
                room = left;
                content.finish()?;
            } else if let Ok(0) = content.read(&mut [0])
                && let Err(error @ Error::Interrupted { .. }) = content.finish()?.success()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn obstacle(&self) -> Option<Reason> {
        self.obstacle
    }

    fn are_filtered(&self, blobs: &[(&[u8], &[u8], &Oid)]) -> Result<Vec<bool>> {
        self.project.filters().are_filtered(blobs)
    }

    fn files(&self) -> Result<Vec<Vec<u8>>> {
        self.project.filters().files()
    }

    fn plaintexts(
        &self,
        wanted: &[(&[u8], &[u8], Option<&Oid>)],
        limit: usize,
    ) -> Result<Vec<Plaintext>> {
        self.project.filters().plaintexts(wanted, limit)
    }
}

impl Project<'_> {
    /// Uploads the LFS content of `tips`, and returns why the remote will not have it, if so.
    ///
    /// The other work can then be pushed without those files. A failure that may pass is left to
    /// the push, and the `earlier` answer stands.
    pub(super) fn try_upload(
        &self,
        tips: &[&Oid],
        refs: &Refs,
        earlier: Option<Reason>,
    ) -> Option<Reason> {
        if matches!(self.repo.setup.lender, Lender::Folder(_)) {
            return None;
        }
        match self.repo.upload(tips, refs) {
            Ok(()) => None,
            Err(Error::NoGitLfs) => Some(Reason::NoGitLfs),
            // If git fails too, the fault is with the network or the token.
            Err(Error::Lfs { .. }) if self.repo.list_remote().is_ok() => Some(Reason::LfsRefused),
            Err(_) => earlier,
        }
    }
}
