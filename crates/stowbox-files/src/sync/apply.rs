//! Carries out a plan, and moves the base along for each path that succeeds.
//!
//! The order is: renames for conflicts, removals from the bottom up, folders from
//! the top down, then files and links. Nothing more is tried at or below a path
//! that has failed.

use std::collections::HashSet;
use std::path::Path;

use super::model::{Both, Content, Node, Side};
use super::plan::{Change, Plan};
use super::replica::{Expected, Fault};
use super::round::Round;
use super::scan::Scan;
use super::state::{Seen, StateFile};
use super::workers::in_parallel;
use super::{Action, Carried, SyncError, SyncReport};
use crate::folder::FOLDER_MODE;
use crate::{SkipReason, Skipped};

pub(super) fn apply(
    round: &Round<'_>,
    plan: &Plan,
    scans: &Both<Scan>,
    state: &mut StateFile,
    report: &mut SyncReport,
) -> Result<(), SyncError> {
    let mut applier = Applier { round, plan, scans, state, report, failed: HashSet::new() };
    applier.rename_conflicts()?;
    applier.remove_files()?;
    applier.remove_folders()?;
    applier.make_folders()?;
    applier.write_files()
}

struct Applier<'a> {
    round: &'a Round<'a>,
    plan: &'a Plan,
    scans: &'a Both<Scan>,
    state: &'a mut StateFile,
    report: &'a mut SyncReport,
    failed: HashSet<&'a Path>,
}

/// A file as it was copied, which may be newer than it was scanned.
struct Copied {
    content: Content,
    stamps: Both<Option<String>>,
}

impl<'a> Applier<'a> {
    fn rename_conflicts(&mut self) -> Result<(), SyncError> {
        for conflict in &self.plan.conflicts {
            let side = conflict.copy_from;
            let Some(node) = self.scans[side].tree.get(&conflict.path) else { continue };
            let renamed = self.round.sides[side].rename(&conflict.path, &conflict.copy, node);
            if self.check(&conflict.path, renamed)?.is_some() {
                self.report.conflicts.push(conflict.clone());
            } else {
                self.failed.insert(&conflict.copy);
            }
        }
        Ok(())
    }

    fn remove_files(&mut self) -> Result<(), SyncError> {
        let jobs = self.removals(Node::is_file_or_link);
        let results = in_parallel(&jobs, |&(side, change, node)| {
            self.round.sides[side].remove(&change.path, self.expected(side, &change.path, node))
        });
        for (&(side, change, _), result) in results {
            if self.check(&change.path, result)?.is_some() {
                self.note(change, side, Action::Removed);
            }
        }
        Ok(())
    }

    fn remove_folders(&mut self) -> Result<(), SyncError> {
        for (side, change, node) in self.removals(|node| *node == Node::Folder).into_iter().rev() {
            // A bucket would not refuse by itself to let a file take the name of a folder in use.
            if self.failed.iter().any(|failed| failed.starts_with(&change.path)) {
                self.failed.insert(&change.path);
                continue;
            }
            let removed =
                self.round.sides[side].remove(&change.path, Expected { node, stamp: None });
            self.check(&change.path, removed)?;
        }
        for change in self.pending(|goal| goal.is_none()) {
            self.settle(change, None);
        }
        Ok(())
    }

    fn make_folders(&mut self) -> Result<(), SyncError> {
        for change in self.pending(|goal| goal == Some(&Node::Folder)) {
            if self.is_blocked(&change.path) {
                continue;
            }
            let mut sides = Side::BOTH.into_iter().filter(|side| change.alters(*side));
            let made = sides.try_for_each(|side| {
                let mode = self.scans[side.other()].folder_modes.get(&change.path);
                self.round.sides[side].make_folder(&change.path, *mode.unwrap_or(&FOLDER_MODE))
            });
            if self.check(&change.path, made)?.is_some() {
                self.settle(change, Some(Node::Folder));
            }
        }
        Ok(())
    }

    fn write_files(&mut self) -> Result<(), SyncError> {
        let jobs = self.pending(|goal| goal.is_some_and(Node::is_file_or_link));
        for change in jobs.iter().filter(|it| it.alters(Side::Project) || it.alters(Side::Peer)) {
            self.round
                .meter
                .expect(change.goal.as_ref().and_then(Node::content).map_or(0, |it| it.size));
        }
        let mut outcome = Ok(());
        for (change, result) in in_parallel(&jobs, |change| self.write(change)) {
            match self.check(&change.path, result) {
                Ok(Some(copied)) => self.settle_written(change, copied),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn write(&self, change: &Change) -> Result<Option<Copied>, Fault> {
        let Change { path, found, goal } = change;
        let mut copied = None;
        for side in Side::BOTH.into_iter().filter(|side| found[*side] != *goal) {
            let replica = self.round.sides[side];
            match goal {
                Some(Node::Link { target }) => replica.make_link(path, target)?,
                Some(Node::File { content, mode }) if change.alters(side) => {
                    let replaced = found[side].as_ref().filter(|_| change.removes(side).is_none());
                    let replaced = replaced.map(|node| self.expected(side, path, node));
                    let mut reading = self.round.read(side.other(), path, content.size)?;
                    let mut stamps = Both::default();
                    stamps[side] = replica.write(path, &mut reading, *mode, replaced)?;
                    stamps[side.other()] = reading.stamp.take();
                    copied = Some(Copied { content: reading.content(), stamps });
                }
                Some(Node::File { mode: Some(mode), .. }) => replica.set_mode(path, *mode)?,
                _ => {}
            }
        }
        Ok(copied)
    }

    fn settle_written(&mut self, change: &Change, copied: Option<Copied>) {
        let mut node = change.goal.clone();
        if let (Some(Node::File { content, .. }), Some(mut copied)) = (&mut node, copied) {
            for side in Side::BOTH {
                if let (Some(stamp), Some(hash)) =
                    (copied.stamps[side].take(), &copied.content.hash)
                {
                    let seen = Seen { stamp, hash: hash.clone() };
                    self.state.current.sides[side].seen.insert(change.path.clone(), seen);
                }
            }
            *content = copied.content;
        }
        for side in Side::BOTH.into_iter().filter(|side| change.found[*side] != change.goal) {
            self.note(change, side, Action::Written);
        }
        self.settle(change, node);
    }

    /// Records that both sides now hold `node`.
    fn settle(&mut self, change: &Change, node: Option<Node>) {
        let state = &mut self.state.current;
        match node {
            Some(node) => state.base.insert(change.path.clone(), node),
            None => state.base.remove(&change.path),
        };
        for side in Side::BOTH {
            state.sides[side].in_doubt.remove(&change.path);
        }
        self.state.changed = true;
    }

    fn note(&mut self, change: &Change, to: Side, action: Action) {
        self.report.carried.push(Carried { path: change.path.clone(), to, action });
    }

    /// Passes on a success, and reports a path's failure. Only a fatal fault is an error.
    fn check<T>(
        &mut self,
        path: &'a Path,
        result: Result<T, Fault>,
    ) -> Result<Option<T>, SyncError> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Fault::Fatal(error)) => return Err(error),
            Err(Fault::Changed) => self.report.unsettled.push(path.into()),
            Err(Fault::Refused(why)) => {
                let reason = SkipReason::Refused(why);
                self.report.skipped.push(Skipped { path: path.into(), reason });
            }
        }
        self.failed.insert(path);
        Ok(None)
    }

    fn is_blocked(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.failed.contains(above))
    }

    /// Returns the changes with a goal of some kind that can still be made.
    fn pending(&self, is_wanted: impl Fn(Option<&Node>) -> bool) -> Vec<&'a Change> {
        let changes = self.plan.changes.iter();
        changes.filter(|it| is_wanted(it.goal.as_ref()) && !self.is_blocked(&it.path)).collect()
    }

    fn removals(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<(Side, &'a Change, &'a Node)> {
        let on_each_side = |change: &'a Change| {
            Side::BOTH
                .into_iter()
                .filter_map(move |side| Some((side, change, change.removes(side)?)))
        };
        let removals = self.pending(|_| true).into_iter().flat_map(on_each_side);
        removals.filter(|(_, _, node)| is_wanted(node)).collect()
    }

    fn expected<'b>(&'b self, side: Side, path: &Path, node: &'b Node) -> Expected<'b> {
        let seen = self.state.current.sides[side].seen.get(path);
        Expected { node, stamp: seen.map(|seen| seen.stamp.as_str()) }
    }
}
