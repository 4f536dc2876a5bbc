//! Copies LFS content out of the project, and tests whether the remote accepts it.

use std::collections::BTreeSet;
use std::io::{self, Read};

use super::project::Project;
use crate::lfs::Pointer;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::Alternate;
use crate::validate::{ContentSource, Plaintext};
use crate::{Error, Oid, Reason, Result};

/// The LFS content and filters of the project's git directory.
pub(super) struct ProjectStore<'a> {
    pub(super) project: &'a Project<'a>,
    pub(super) upload_failure: Option<Reason>,
}

impl ContentSource for ProjectStore<'_> {
    fn import_lfs(&self, wanted: &BTreeSet<&Pointer>) -> Result<()> {
        let store = self.project.repo.new_content();
        let mut quota_left = if wanted.is_empty() { 0 } else { store.quota_left()? };
        for pointer in wanted.iter().filter(|pointer| !store.has(pointer)) {
            let Some(left) = quota_left.checked_sub(pointer.size) else { continue };
            let read = r#"set -- smudge "$LFS_GIT_DIR"; eval "$LFS_FILTER""#;
            let text = io::Cursor::new(pointer.to_string());
            let mut content = self.project.script("reading an LFS file", read).start(text)?;
            if store.receive(pointer, &mut content)? {
                quota_left = left;
                content.finish()?;
            } else if let Ok(0) = content.read(&mut [0])
                && let Err(error @ Error::Interrupted { .. }) = content.finish()?.success()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    fn upload_failure(&self) -> Option<Reason> {
        self.upload_failure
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
    /// Uploads the LFS content of `tips`, and returns the reason if the remote does not accept it.
    ///
    /// The other work can then be pushed without those files. A temporary failure is left to the
    /// push, and `earlier` is returned.
    pub(super) fn try_upload(
        &self,
        tips: &[&Oid],
        refs: &Refs,
        earlier: Option<Reason>,
    ) -> Option<Reason> {
        if matches!(self.repo.spec.alternate, Alternate::Folder(_)) {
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
