//! Runs the project's git filters for a push, in a git sandbox that starts on first use.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use crate::rescue::ProjectFilters;
use crate::validate::{ContentSource, Plaintext};
use crate::{Error, GitSandbox, Oid, Result};

/// Starts a git sandbox beside the running sandbox.
///
/// It is called under the repository's lock, and dropping the gateway waits for it. So it must take
/// no lock that is held while the repository is used or the gateway is dropped.
pub type StartGitSandbox = Arc<dyn Fn() -> io::Result<Box<dyn GitSandbox>> + Send + Sync>;

/// The content source of a push. It imports no LFS content, since Git LFS uploads before the push.
pub(super) struct LazyFilters<'a> {
    start: &'a StartGitSandbox,
    sandbox: OnceCell<Box<dyn GitSandbox>>,
}

impl<'a> LazyFilters<'a> {
    pub(super) fn new(start: &'a StartGitSandbox) -> Self {
        Self { start, sandbox: OnceCell::new() }
    }

    fn filters(&self) -> Result<ProjectFilters<'_>> {
        let sandbox = match self.sandbox.get() {
            Some(sandbox) => sandbox,
            None => {
                let program = "a sandbox for the project's git filters".to_owned();
                let started = (self.start)().map_err(|source| Error::Spawn { program, source })?;
                self.sandbox.get_or_init(|| started)
            }
        };
        Ok(ProjectFilters::of(&**sandbox))
    }
}

impl ContentSource for LazyFilters<'_> {
    fn files(&self) -> Result<Vec<Vec<u8>>> {
        self.filters()?.files()
    }

    fn are_filtered(&self, blobs: &[(&[u8], &[u8], &Oid)]) -> Result<Vec<bool>> {
        self.filters()?.are_filtered(blobs)
    }

    fn plaintexts(
        &self,
        wanted: &[(&[u8], &[u8], Option<&Oid>)],
        limit: usize,
    ) -> Result<Vec<Plaintext>> {
        self.filters()?.plaintexts(wanted, limit)
    }
}
