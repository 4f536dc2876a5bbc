//! One round of a sync: scan, hash the files that must be compared, plan, apply, record.

use std::path::PathBuf;

use super::apply::apply;
use super::error::SyncError;
use super::model::{Both, Node, Side, Tree, same_content};
use super::plan::{Plan, plan};
use super::replica::PathError;
use super::replicas::Replicas;
use super::report::SyncReport;
use super::scan::{Rules, Scan};
use super::state::{CachedHash, StateFile};
use super::workers::in_parallel;
use crate::SkipReason;

pub(super) struct Round<'a> {
    pub(super) sides: Replicas<'a>,
    pub(super) rules: &'a Rules,
}

impl Round<'_> {
    /// Adds the changes to `report`, and replaces its skipped and unsettled paths.
    pub(super) fn run(
        &self,
        state: &mut StateFile,
        report: &mut SyncReport,
    ) -> Result<(), SyncError> {
        let scan = |side| self.sides.both[side].scan(self.rules, &state.current.base);
        let mut scans = Both { project: scan(Side::Project)?, peer: scan(Side::Peer)? };
        report.unsettled.clear();
        for side in Side::BOTH {
            load_cached_hashes(&mut scans[side], state, side);
        }
        self.read_hashes(&mut scans, state, report)?;
        report.skipped =
            Side::BOTH.into_iter().flat_map(|side| scans[side].skipped.clone()).collect();
        let trees = Both::from_fn(|side| &scans[side].tree);
        resolve_in_doubt(state, trees);
        let mut plan = plan(&state.current.base, trees);
        plan.changes.retain(|change| !self.rules.is_private_copy(&change.path));
        self.refuse_wipe(&plan, trees, state)?;

        mark_in_doubt(&plan, state)?;
        let applied = apply(&self.sides, &plan, &scans, state, report);
        report.skipped.sort();
        report.skipped.dedup();
        // Flush first: the base must not list a file that a power cut could still lose.
        Side::BOTH.into_iter().try_for_each(|side| self.sides.both[side].flush())?;
        applied.and(state.save())
    }

    /// Hashes each file that has the size of its version in the base or on the other side.
    fn read_hashes(
        &self,
        scans: &mut Both<Scan>,
        state: &mut StateFile,
        report: &mut SyncReport,
    ) -> Result<(), SyncError> {
        let mut jobs: Vec<(Side, PathBuf, u64)> = Vec::new();
        for side in Side::BOTH {
            for (path, node) in &scans[side].tree {
                let Some(content) = node.content().filter(|it| it.hash.is_none()) else { continue };
                let others = [&state.current.base, &scans[side.other()].tree];
                let mut others = others.iter().filter_map(|tree| tree.get(path)?.content());
                if others.any(|other| other.size == content.size) {
                    self.sides.progress.expect(content.size);
                    jobs.push((side, path.clone(), content.size));
                }
            }
        }
        let results = in_parallel(&jobs, |(side, path, size)| {
            let mut reader = self.sides.read(*side, path, *size)?;
            while reader.next_chunk()?.is_some() {}
            Ok((reader.content(), reader.stamp))
        });
        for ((side, path, _), result) in results {
            match result {
                Ok((read, stamp)) => {
                    if let (Some(stamp), Some(hash)) = (stamp, read.hash.clone()) {
                        state.current.sides[*side]
                            .hashes
                            .insert(path.clone(), CachedHash { stamp, hash });
                        state.changed = true;
                    }
                    if let Some(Node::File { content, .. }) = scans[*side].tree.get_mut(path) {
                        *content = read;
                    }
                }
                Err(PathError::Changed) => {
                    scans[*side].exclude(path, None);
                    report.unsettled.push(path.clone());
                }
                Err(PathError::Refused(why)) => {
                    scans[*side].exclude(path, Some(SkipReason::Refused(why)))
                }
                Err(PathError::Fatal(error)) => return Err(error),
            }
        }
        Ok(())
    }

    /// Stops a plan that would delete files because a side has none left.
    fn refuse_wipe(
        &self,
        plan: &Plan,
        trees: Both<&Tree>,
        state: &StateFile,
    ) -> Result<(), SyncError> {
        for side in Side::BOTH {
            let mut removed = plan.changes.iter().filter_map(|change| change.removes(side.other()));
            if removed.any(Node::is_file_or_link)
                && !trees[side].values().any(Node::is_file_or_link)
            {
                let side = self.sides.both[side].name();
                return Err(SyncError::Emptied { side, state: state.path.clone() });
            }
        }
        Ok(())
    }
}

/// Fills in the hash of each file whose stamp is unchanged, and forgets the other stamps.
fn load_cached_hashes(scan: &mut Scan, state: &mut StateFile, side: Side) {
    state.current.sides[side].hashes.retain(|path, cached| {
        let is_current = scan.stamps.get(path) == Some(&cached.stamp);
        if is_current && let Some(Node::File { content, .. }) = scan.tree.get_mut(path) {
            content.hash = Some(cached.hash.clone());
        }
        is_current
    });
}

/// Records which paths of the base are about to change, before any does.
///
/// Otherwise a kill would leave a base that both sides have moved past, and a user
/// who then restored a deleted file would look as if they had never touched it.
fn mark_in_doubt(plan: &Plan, state: &mut StateFile) -> Result<(), SyncError> {
    let mut any = false;
    for change in plan.changes.iter().filter(|change| state.current.base.contains_key(&change.path))
    {
        for side in Side::BOTH.into_iter().filter(|side| change.alters(*side)) {
            state.current.sides[side].in_doubt.insert(change.path.clone(), ());
            any = true;
        }
    }
    state.changed |= any;
    if any { state.save() } else { Ok(()) }
}

/// Drops from the base each path that an unfinished round may have changed.
/// With no base, whatever either side holds is kept.
fn resolve_in_doubt(state: &mut StateFile, trees: Both<&Tree>) {
    let current = &mut state.current;
    for side in Side::BOTH {
        current.sides[side].in_doubt.retain(|path, ()| {
            let found = trees[side].get(path);
            if found == Some(&Node::Excluded) {
                return true;
            }
            if !same_content(found, current.base.get(path)) {
                current.base.remove(path);
            }
            state.changed = true;
            false
        });
    }
}
