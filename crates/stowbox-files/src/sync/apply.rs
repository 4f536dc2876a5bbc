//! Applies a plan, and updates the base for each path that succeeds.
//!
//! The order is: renames for conflicts, removals from the bottom up, folders from
//! the top down, then files and links. Nothing more is tried at or below a path
//! that has failed.

use std::collections::HashSet;
use std::path::Path;

use super::error::SyncError;
use super::model::{Both, Content, Node, Side};
use super::plan::{Change, Plan};
use super::replica::{Expected, PathError};
use super::replicas::Replicas;
use super::report::{Action, Carried, SyncReport};
use super::scan::Scan;
use super::state::{CachedHash, StateFile};
use super::workers::in_parallel;
use crate::folder::FOLDER_MODE;
use crate::{SkipReason, Skipped};

pub(super) fn apply(
    sides: &Replicas<'_>,
    plan: &Plan,
    scans: &Both<Scan>,
    state: &mut StateFile,
    report: &mut SyncReport,
) -> Result<(), SyncError> {
    let mut applier = Applier { sides, plan, scans, state, report, failed: HashSet::new() };
    applier.rename_conflicts()?;
    applier.remove_files()?;
    applier.remove_folders()?;
    applier.make_folders()?;
    applier.write_files()
}

struct Applier<'a> {
    sides: &'a Replicas<'a>,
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
            let renamed = self.sides.both[side].rename(&conflict.path, &conflict.copy, node);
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
            self.sides.both[side].remove(&change.path, self.expected(side, &change.path, node))
        });
        for (&(side, change, _), result) in results {
            if self.check(&change.path, result)?.is_some() {
                self.report_change(change, side, Action::Removed);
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
                self.sides.both[side].remove(&change.path, Expected { node, stamp: None });
            self.check(&change.path, removed)?;
        }
        for change in self.pending(|desired| desired.is_none()) {
            self.record_synced(change, None);
        }
        Ok(())
    }

    fn make_folders(&mut self) -> Result<(), SyncError> {
        for change in self.pending(|desired| desired == Some(&Node::Folder)) {
            if self.is_blocked(&change.path) {
                continue;
            }
            let mut sides = Side::BOTH.into_iter().filter(|side| change.alters(*side));
            let made = sides.try_for_each(|side| {
                let mode = self.scans[side.other()].folder_modes.get(&change.path);
                self.sides.both[side].make_folder(&change.path, *mode.unwrap_or(&FOLDER_MODE))
            });
            if self.check(&change.path, made)?.is_some() {
                self.record_synced(change, Some(Node::Folder));
            }
        }
        Ok(())
    }

    fn write_files(&mut self) -> Result<(), SyncError> {
        let jobs = self.pending(|desired| desired.is_some_and(Node::is_file_or_link));
        for change in jobs.iter().filter(|it| it.alters(Side::Project) || it.alters(Side::Peer)) {
            self.sides
                .progress
                .expect(change.desired.as_ref().and_then(Node::content).map_or(0, |it| it.size));
        }
        let mut outcome = Ok(());
        for (change, result) in in_parallel(&jobs, |change| self.write(change)) {
            match self.check(&change.path, result) {
                Ok(Some(copied)) => self.record_written(change, copied),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn write(&self, change: &Change) -> Result<Option<Copied>, PathError> {
        let Change { path, found, desired } = change;
        let mut copied = None;
        for side in Side::BOTH.into_iter().filter(|side| found[*side] != *desired) {
            let replica = self.sides.both[side];
            match desired {
                Some(Node::Link { target }) => replica.make_link(path, target)?,
                Some(Node::File { content, mode }) if change.alters(side) => {
                    let replaced = found[side].as_ref().filter(|_| change.removes(side).is_none());
                    let replaced = replaced.map(|node| self.expected(side, path, node));
                    let mut reader = self.sides.read(side.other(), path, content.size)?;
                    let mut stamps = Both::default();
                    stamps[side] = replica.write(path, &mut reader, *mode, replaced)?;
                    stamps[side.other()] = reader.stamp.take();
                    copied = Some(Copied { content: reader.content(), stamps });
                }
                Some(Node::File { mode: Some(mode), .. }) => replica.set_mode(path, *mode)?,
                _ => {}
            }
        }
        Ok(copied)
    }

    fn record_written(&mut self, change: &Change, copied: Option<Copied>) {
        let mut node = change.desired.clone();
        if let (Some(Node::File { content, .. }), Some(mut copied)) = (&mut node, copied) {
            for side in Side::BOTH {
                if let (Some(stamp), Some(hash)) =
                    (copied.stamps[side].take(), &copied.content.hash)
                {
                    let cached = CachedHash { stamp, hash: hash.clone() };
                    self.state.current.sides[side].hashes.insert(change.path.clone(), cached);
                }
            }
            *content = copied.content;
        }
        for side in Side::BOTH.into_iter().filter(|side| change.found[*side] != change.desired) {
            self.report_change(change, side, Action::Written);
        }
        self.record_synced(change, node);
    }

    /// Records that both sides now hold `node`.
    fn record_synced(&mut self, change: &Change, node: Option<Node>) {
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

    fn report_change(&mut self, change: &Change, to: Side, action: Action) {
        self.report.carried.push(Carried { path: change.path.clone(), to, action });
    }

    /// Passes on a success, and reports a path's failure. Only a fatal one is an error.
    fn check<T>(
        &mut self,
        path: &'a Path,
        result: Result<T, PathError>,
    ) -> Result<Option<T>, SyncError> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(PathError::Fatal(error)) => return Err(error),
            Err(PathError::Changed) => self.report.unsettled.push(path.into()),
            Err(PathError::Refused(why)) => {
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

    /// Returns the changes that can still be made and whose result `is_wanted`.
    fn pending(&self, is_wanted: impl Fn(Option<&Node>) -> bool) -> Vec<&'a Change> {
        let changes = self.plan.changes.iter();
        changes.filter(|it| is_wanted(it.desired.as_ref()) && !self.is_blocked(&it.path)).collect()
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
        let cached = self.state.current.sides[side].hashes.get(path);
        Expected { node, stamp: cached.map(|cached| cached.stamp.as_str()) }
    }
}
