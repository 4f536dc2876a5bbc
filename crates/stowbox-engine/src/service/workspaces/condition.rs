//! Preconditions on a file's ETag.

use serde::{Deserialize, Serialize};
use stowbox_files::WorkspacePath;
use stowbox_model::error::{Error, ErrorKind, Result};

/// What a file's tag must be for a change to go ahead. `*` stands for any tag.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Condition {
    /// If given, the file must exist and have one of these.
    pub one_of: Option<Vec<String>>,
    /// If the file exists, it must have none of these.
    pub none_of: Vec<String>,
}

impl Condition {
    /// Says whether `tags` name a file that has the tag `etag`.
    pub fn names(tags: &[String], etag: &str) -> bool {
        tags.iter().any(|tag| tag == "*" || tag == etag)
    }

    /// Refuses the file at `path` unless it meets the condition. A missing one has no `etag`.
    pub fn check(&self, path: &WorkspacePath, etag: Option<&str>) -> Result<()> {
        let fault = match (etag, &self.one_of) {
            (None, Some(_)) => "does not exist",
            (Some(etag), Some(tags)) if !Self::names(tags, etag) => "has changed since it was read",
            (Some(etag), _) if Self::names(&self.none_of, etag) => "already exists",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Stale, format_args!("{path} {fault}"))
            .with_hint("Read it again, and send its new ETag."))
    }
}
