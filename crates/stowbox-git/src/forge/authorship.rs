//! What a thread remembers having written on its pull request, by itself or through `gh`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::marker::{Marker, digest};

/// What a thread wrote on its pull request. The body's own marker says most of it; this is for
/// when a person has deleted that, or edited the block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Authorship {
    pub(super) written: Option<Written>,
    /// Since then, the job has opened a pull request.
    pub(super) is_opened_by_job: bool,
    /// Since then, the job has marked it as ready.
    pub(super) is_readied_by_job: bool,
    /// The digests of the job's own comments, which have no marker.
    pub(super) job_comments: BTreeSet<String>,
}

/// The block that stowbox last wrote.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Written {
    pub(super) number: u64,
    pub(super) marker: Marker,
    pub(super) text: String,
}

/// What a job does to the pull request with its own token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobChange<'a> {
    /// Opens it.
    Open,
    /// Replaces its title, body or base.
    Edit,
    /// Lifts its draft state.
    MarkReady,
    /// Posts this text.
    Comment(&'a str),
}

impl Authorship {
    /// Remembers a change, so that it is not taken for a person's.
    pub fn note(&mut self, change: JobChange) {
        match change {
            JobChange::Open => self.is_opened_by_job = true,
            JobChange::MarkReady => self.is_readied_by_job = true,
            JobChange::Comment(text) => drop(self.job_comments.insert(digest(text))),
            // What the job writes is kept, as a person's text is.
            JobChange::Edit => {}
        }
    }

    /// Returns the number of the pull request that stowbox last described.
    pub fn number(&self) -> Option<u64> {
        self.written.as_ref().map(|written| written.number)
    }

    /// Whether the thread has opened a pull request, or taken one up.
    pub fn has_pull_request(&self) -> bool {
        self.written.is_some() || self.is_opened_by_job
    }
}
