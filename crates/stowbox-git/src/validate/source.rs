//! What validation needs from the project that the commits came from.

use std::collections::BTreeSet;

use super::plaintext::Plaintext;
use crate::lfs::Pointer;
use crate::{Oid, Reason, Result};

/// Supplies the LFS content of some commits, and runs their project's git filters.
pub(crate) trait ContentSource {
    /// Copies as much of the content as it can find into the run's repository.
    fn import_lfs(&self, _wanted: &BTreeSet<&Pointer>) -> Result<()> {
        Ok(())
    }

    /// Why no content can be uploaded, if that is known.
    fn upload_failure(&self) -> Option<Reason> {
        None
    }

    /// Tells for each filter, path and blob whether the blob is known to be that filter's output.
    fn are_filtered(&self, blobs: &[(&[u8], &[u8], &Oid)]) -> Result<Vec<bool>>;

    /// Lists the files in the project's working tree that are not ignored.
    fn files(&self) -> Result<Vec<Vec<u8>>>;

    /// For each filter, path and blob, reads `limit` bytes of the blob as a checkout would write
    /// it. With no blob it reads the file. It skips what is unreadable, and what the filter does
    /// not change.
    fn plaintexts(
        &self,
        wanted: &[(&[u8], &[u8], Option<&Oid>)],
        limit: usize,
    ) -> Result<Vec<Plaintext>>;
}
