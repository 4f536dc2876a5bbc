//! Leases, a page at a time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Leases;
use crate::model::e2b::sandbox::Lease;
use crate::model::error::Result;
use crate::model::names::WorkspaceName;
use crate::model::page::{Page, Paging};

/// Which leases to list. What is left out selects all.
#[derive(Debug, Clone, Default)]
pub struct LeaseFilter {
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

impl LeaseFilter {
    fn selects(&self, lease: &Lease) -> bool {
        self.metadata.iter().all(|(key, value)| lease.record.labels.get(key) == Some(value))
            && self.is_running.is_none_or(|is_running| is_running == lease.is_running())
            && self.since.is_none_or(|since| lease.started_at() >= since)
            && self.template.as_ref().is_none_or(|template| *template == lease.terms().template)
    }
}

impl Leases<'_> {
    /// Returns a page of the leases that run or are paused.
    pub fn list(&self, filter: &LeaseFilter, paging: &Paging) -> Result<Page<Lease>> {
        let selected = self.all()?.into_iter().filter(|lease| filter.selects(lease)).collect();
        paging.of(selected, |lease| place(lease.started_at(), lease.id(), filter.is_oldest_first))
    }

    /// Returns every lease that runs or is paused.
    pub fn all(&self) -> Result<Vec<Lease>> {
        let seen = self.database.leases()?.into_iter().map(|lease| self.as_seen(lease));
        seen.filter_map(Result::transpose).collect()
    }
}

/// Returns text that sorts by time.
pub(super) fn place(time: Timestamp, name: &WorkspaceName, is_oldest_first: bool) -> String {
    let age = time.as_microsecond().unsigned_abs();
    format!("{:020}-{name}", if is_oldest_first { age } else { u64::MAX - age })
}
