//! The result of validating commits.

use std::collections::BTreeMap;

use super::history::Commit;
use crate::tree::Entry;
use crate::{Oid, Withheld};

/// For each path, the entry that replaces what the agent committed.
pub(super) type Fixes = BTreeMap<Vec<u8>, Option<Entry>>;

/// The new commits, parents first, with their violations.
#[derive(Default)]
pub(crate) struct Validation {
    pub(super) commits: Vec<CheckedCommit>,
    pub(super) positions: BTreeMap<Oid, usize>,
}

pub(super) struct CheckedCommit {
    pub(super) commit: Commit,
    pub(super) fixes: Fixes,
    pub(super) violations: Vec<Withheld>,
    /// The fixes remove all of the commit's changes.
    pub(super) becomes_empty: bool,
}

impl Validation {
    /// Returns each violation, with its commit.
    pub(crate) fn violations(&self) -> impl Iterator<Item = (&Oid, &Withheld)> {
        self.commits
            .iter()
            .flat_map(|j| j.violations.iter().map(|violation| (&j.commit.oid, violation)))
    }

    pub(super) fn fixes(&self, commit: &Oid) -> Option<&Fixes> {
        Some(&self.commits[*self.positions.get(commit)?].fixes)
    }
}
