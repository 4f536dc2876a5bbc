//! Asks the project's git filters about a push, in an enclosure that starts only if it is needed.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use crate::rescue::ProjectFilters;
use crate::vet::{ContentSource, Plaintext};
use crate::{Enclosure, Error, Oid, Result};

/// Starts an enclosure beside the running sandbox.
///
/// It is called during the repository's turn, and dropping the gateway waits for it. So it must
/// take no lock that is held while the repository is used or the gateway is dropped.
pub type StartEnclosure = Arc<dyn Fn() -> io::Result<Box<dyn Enclosure>> + Send + Sync>;

/// Git LFS uploads before the push, so it brings no content: what has not arrived never will.
pub(super) struct Sender<'a> {
    start: &'a StartEnclosure,
    enclosure: OnceCell<Box<dyn Enclosure>>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(start: &'a StartEnclosure) -> Self {
        Self { start, enclosure: OnceCell::new() }
    }

    fn filters(&self) -> Result<ProjectFilters<'_>> {
        let enclosure = match self.enclosure.get() {
            Some(enclosure) => enclosure,
            None => {
                let program = "a sandbox for the project's git filters".to_owned();
                let started = (self.start)().map_err(|source| Error::Spawn { program, source })?;
                self.enclosure.get_or_init(|| started)
            }
        };
        Ok(ProjectFilters::of(&**enclosure))
    }
}

impl ContentSource for Sender<'_> {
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
