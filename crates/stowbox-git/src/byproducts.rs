//! The files that setup and the check wrote in a project, which are not the job's work.
//!
//! A file is a byproduct only while it is exactly as one of them left it. Once a job changes it,
//! the whole file is work. The record outlives its run, because the files do.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::tree::Entry;
use crate::{Oid, Reason, RepoPath};

/// The most paths to hide from git, which compares each path with each ignore rule.
const MAX_HIDDEN: usize = 5000;

/// A part of a run that is not its job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Setup, which runs before the job.
    Setup,
    /// The check, which tests the job's result.
    Check,
}

/// The changes that [`Step`]s have made to a project.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Byproducts {
    /// The changes to each file, oldest first.
    pub(crate) files: BTreeMap<RawPath, Vec<StepChange>>,
    /// Paths whose content git does not read, such as installed packages, each with the time of a
    /// step's last write.
    pub(crate) unread: BTreeMap<RawPath, Timestamp>,
    /// Folders made by a setup that was not recorded, each with a time by which that setup had
    /// ended.
    pub(crate) assumed: BTreeMap<RawPath, Timestamp>,
    /// Work that git could not store, and that a step then removed.
    pub(crate) destroyed: BTreeSet<RawPath>,
    #[serde(rename = "begun")]
    pub(crate) open_step: Option<OpenStep>,
    /// The byproducts of each linked worktree, by its name.
    pub(crate) worktrees: BTreeMap<String, Self>,
    /// For a linked worktree, the commits that the main worktree lacks. Set by a rescue.
    #[serde(skip)]
    pub(crate) commits: BTreeSet<Oid>,
}

/// What one step did to one file. `None` means that there is no such file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepChange {
    pub(crate) step: Step,
    /// Another process could write during the step, so this change may be work.
    pub(crate) is_uncertain: bool,
    /// The file in `HEAD`.
    pub(crate) committed: Option<Entry>,
    pub(crate) before: Option<Entry>,
    pub(crate) after: Option<Entry>,
}

/// A step with no recorded end, and the project's state when the step began.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenStep {
    pub(crate) step: Step,
    pub(crate) tree: Oid,
    /// A linked worktree's `HEAD`. If the step moves it, the files change with it.
    pub(crate) head: Option<Oid>,
    /// The work that is not in `tree`.
    #[serde(rename = "held")]
    pub(crate) withheld: BTreeSet<RawPath>,
}

impl Byproducts {
    /// Makes a record for a project whose setup was not recorded. Untracked files at or below
    /// `paths` count as setup's, unless they were written after `time`.
    pub fn assumed(paths: &[RepoPath], time: Timestamp) -> Self {
        let assumed = paths.iter().map(|path| (RawPath(path.as_str().into()), time)).collect();
        Self { assumed, ..Self::default() }
    }

    /// Returns whether a step has begun and has no recorded end.
    pub fn is_step_open(&self) -> bool {
        self.open_step.is_some()
    }

    /// Returns whether the open step could destroy work of which git has no copy.
    pub fn is_work_at_risk(&self) -> bool {
        self.open_step.as_ref().is_some_and(|open_step| !open_step.withheld.is_empty())
            || self.worktrees.values().any(Self::is_work_at_risk)
    }

    /// Returns whether `step` has changed any file.
    pub fn has_files_of(&self, step: Step) -> bool {
        self.files.values().flatten().any(|change| change.step == step)
    }

    /// Returns the untracked paths that a job's `git add -A` should ignore.
    pub fn hidden(&self) -> Vec<RepoPath> {
        let is_new = |changes: &[StepChange]| {
            changes.first().is_some_and(|first| first.before.is_none() && !first.is_uncertain)
        };
        let files = self.files.iter().filter(|(_, changes)| is_new(changes)).map(|(path, _)| path);
        let paths = self.unread.keys().chain(self.assumed.keys()).chain(files).take(MAX_HIDDEN);
        paths.filter_map(|path| RepoPath::new(str::from_utf8(&path.0).ok()?).ok()).collect()
    }

    /// Returns the steps' changes that together took `path` from `old` to `new`, as `commit` does.
    pub(crate) fn changes_between(
        &self,
        commit: &Oid,
        path: &[u8],
        old: Option<&Entry>,
        new: Option<&Entry>,
    ) -> Option<&[StepChange]> {
        let worktrees = self.worktrees.values().filter(|it| it.commits.contains(commit));
        worktrees.chain([self]).find_map(|record| {
            let changes = record.leading_to(path, new);
            let first = changes.iter().rposition(|change| change.before.as_ref() == old)?;
            Some(&changes[first..])
        })
    }

    /// Returns the unbroken series of changes that left `path` as it is now, oldest first.
    pub(crate) fn leading_to<'a>(&'a self, path: &[u8], now: Option<&Entry>) -> &'a [StepChange] {
        let changes = self.files.get(path).map_or(&[][..], Vec::as_slice);
        let end = changes.iter().rposition(|change| change.after.as_ref() == now);
        end.map_or(&[], |last| &changes[..=last])
    }

    pub(crate) fn add(&mut self, path: &[u8], mut change: StepChange) {
        let mut changes = self.leading_to(path, change.before.as_ref()).to_vec();
        if let Some(last) = changes.pop_if(|last| last.step == change.step) {
            change.is_uncertain |= last.is_uncertain;
            (change.committed, change.before) = (last.committed, last.before);
        }
        changes.push(change);
        self.files.insert(RawPath(path.to_vec()), changes);
    }
}

impl StepChange {
    /// Returns the file as it would be without this change, now that `HEAD` has `committed`.
    pub(crate) fn undone<'a>(&'a self, committed: Option<&'a Entry>) -> Option<&'a Entry> {
        // A later commit already holds any work that was in the file.
        if self.committed.as_ref() == committed { self.before.as_ref() } else { committed }
    }
}

/// Returns the reason for withholding a file that `changes` produced.
pub(crate) fn reason_for(changes: &[StepChange]) -> Reason {
    match changes.iter().any(|change| change.is_uncertain) {
        true => Reason::UncertainAuthor,
        false => Reason::Byproduct,
    }
}

/// A path from the project's root, which need not be UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct RawPath(pub(crate) Vec<u8>);

impl std::borrow::Borrow<[u8]> for RawPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl From<String> for RawPath {
    fn from(text: String) -> Self {
        Self(percent_decode_str(&text).collect())
    }
}

impl From<RawPath> for String {
    fn from(path: RawPath) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(&path.0, ESCAPED).to_string()
    }
}
