//! The arguments that the readers of all formats share.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use super::budget::Budget;
use super::error::ImportError;
use super::item::Item;
use crate::Progress;

/// The callback for each entry of a source.
pub(super) type Visit<'a> = dyn FnMut(Item<'_>) -> Result<ControlFlow<()>, ImportError> + 'a;

/// The source's path, its size budget and the progress callback.
#[derive(Clone, Copy)]
pub(super) struct ReadContext<'a> {
    pub(super) path: &'a Path,
    pub(super) budget: &'a Budget,
    pub(super) progress: &'a dyn Fn(Progress),
}

impl ReadContext<'_> {
    pub(super) fn failed(&self, source: impl Into<io::Error>) -> ImportError {
        ImportError::Read { path: self.path.into(), source: source.into() }
    }
}
