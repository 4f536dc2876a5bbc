//! Sandboxes, a page at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stowbox_model::e2b::sandbox::E2bSandbox;
use stowbox_model::error::Result;
use stowbox_model::names::WorkspaceName;
use stowbox_model::page::{Page, Paging};

use super::E2b;

/// Which sandboxes to list. What is left out selects all.
#[derive(Debug, Clone, Default)]
pub struct E2bFilter {
    /// Those that have all of this metadata.
    pub metadata: BTreeMap<String, String>,
    /// Those that run, or those that are paused.
    pub is_running: Option<bool>,
    /// Those that started then or later.
    pub since: Option<Timestamp>,
    /// Those that were made from this.
    pub template: Option<String>,
    /// Lists the oldest first, and not the newest.
    pub is_oldest_first: bool,
}

impl E2bFilter {
    fn selects(&self, sandbox: &E2bSandbox) -> bool {
        self.metadata.iter().all(|(key, value)| sandbox.record.labels.get(key) == Some(value))
            && self.is_running.is_none_or(|is_running| is_running == sandbox.is_running())
            && self.since.is_none_or(|since| sandbox.started_at() >= since)
            && self.template.as_ref().is_none_or(|template| *template == sandbox.config().template)
    }
}

impl E2b<'_> {
    /// Returns a page of the sandboxes that run or are paused.
    pub fn list(&self, filter: &E2bFilter, paging: &Paging) -> Result<Page<E2bSandbox>> {
        let selected = self.all()?.into_iter().filter(|sandbox| filter.selects(sandbox)).collect();
        paging.of(selected, |sandbox| {
            sort_key(sandbox.started_at(), sandbox.id(), filter.is_oldest_first)
        })
    }

    /// Returns every sandbox that runs or is paused.
    pub fn all(&self) -> Result<Vec<E2bSandbox>> {
        let seen =
            self.database.e2b_sandboxes()?.into_iter().map(|sandbox| self.if_visible(sandbox));
        seen.filter_map(Result::transpose).collect()
    }
}

/// Returns text that sorts by time.
pub(super) fn sort_key(time: Timestamp, name: &WorkspaceName, is_oldest_first: bool) -> String {
    let age = time.as_microsecond().unsigned_abs();
    format!("{:020}-{name}", if is_oldest_first { age } else { u64::MAX - age })
}
