//! Decides what a sync does, as a pure function of the base and the two sides.
//!
//! Invariants (tested by `plan_tests`): the plan leaves both sides equal but for
//! what is excluded, and a version that differs from the base is never dropped.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::model::{Both, Node, Side, Tree, same_content};
use super::report::Conflict;

/// The longest name that Linux file systems take.
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    /// Renames on one side each, which come before any change.
    pub(super) conflicts: Vec<Conflict>,
    /// In the order of their paths.
    pub(super) changes: Vec<Change>,
}

/// A path where a side, or only the base, is not yet as it should be.
#[derive(Debug, PartialEq)]
pub(super) struct Change {
    pub(super) path: PathBuf,
    /// What each side holds, once the conflicts' renames are done.
    pub(super) found: Both<Option<Node>>,
    /// What both sides and the base should hold.
    pub(super) desired: Option<Node>,
}

impl Change {
    /// Tells whether `side` needs more than a change of mode.
    pub(super) fn alters(&self, side: Side) -> bool {
        !same_content(self.found[side].as_ref(), self.desired.as_ref())
    }

    /// Returns what has to go from `side` first. Only a file replaces a file in one step.
    pub(super) fn removes(&self, side: Side) -> Option<&Node> {
        let is_file = |node: &Option<Node>| matches!(node, Some(Node::File { .. }));
        let in_one_step = is_file(&self.found[side]) && is_file(&self.desired);
        self.found[side].as_ref().filter(|_| self.alters(side) && !in_one_step)
    }
}

pub(super) fn plan(base: &Tree, sides: Both<&Tree>) -> Plan {
    let trees = [base, sides.project, sides.peer];
    let mut plan = Plan::default();
    // Fast path: in most rounds of a watch nothing has changed.
    let is_as_base =
        |tree: &Tree| tree.iter().filter(|(_, node)| **node != Node::Excluded).eq(base);
    if is_as_base(sides.project) && is_as_base(sides.peer) {
        return plan;
    }
    let mut copies = HashSet::new();
    // Going backwards decides all that is in a folder before the folder.
    let mut has_contents = HashSet::new();
    let mut has_excluded = HashSet::new();
    for path in paths_to_decide(base, sides).into_iter().rev() {
        let parent = path.parent().unwrap_or(path);
        let mut found = Both::from_fn(|side| sides[side].get(path));
        if is_excluded(found) {
            has_excluded.insert(parent);
            continue;
        }
        let (is_needed, is_pinned) = (has_contents.contains(path), has_excluded.contains(path));
        if is_pinned && !is_needed && (found.project.is_none() || found.peer.is_none()) {
            // A folder with nothing to sync in it is neither removed nor made on the other side.
            has_excluded.insert(parent);
            continue;
        }
        let (desired, loser) = match merge(base.get(path), found) {
            Ok(None) if is_needed => (Some(Node::Folder), None),
            Ok(desired) if desired == Some(Node::Folder) || !(is_needed || is_pinned) => {
                (desired, None)
            }
            // Two versions conflict. A folder keeps the name, or else the peer's version does.
            _ if found.project == Some(&Node::Folder) => {
                (Some(Node::Folder), file_or_link(found, Side::Peer))
            }
            _ => (found.peer.cloned(), file_or_link(found, Side::Project)),
        };
        if let Some(side) = loser {
            let is_taken = |copy: &Path| {
                copies.contains(copy) || trees.iter().any(|tree| tree.contains_key(copy))
            };
            let copy = conflict_path(path, is_taken);
            copies.insert(copy.clone());
            let node = found[side].take().cloned();
            let found = Both::from_fn(|holder| node.clone().filter(|_| holder == side));
            plan.changes.push(Change { path: copy.clone(), found, desired: node });
            plan.conflicts.push(Conflict { path: path.into(), copy, copy_from: side });
        }
        if desired.is_some() {
            has_contents.insert(parent);
        }
        if [base.get(path), found.project, found.peer] != [desired.as_ref(); 3] {
            let found = Both::from_fn(|side| found[side].cloned());
            plan.changes.push(Change { path: path.into(), found, desired });
        }
    }
    plan.conflicts.reverse();
    plan.changes.sort_by(|a, b| a.path.cmp(&b.path));
    plan
}

/// Returns every path in order, but for those below an excluded one.
fn paths_to_decide<'a>(base: &'a Tree, sides: Both<&'a Tree>) -> Vec<&'a Path> {
    let all = base.keys().chain(sides.project.keys()).chain(sides.peer.keys());
    let mut excluded: Option<&Path> = None;
    let mut paths = Vec::new();
    for path in all.map(PathBuf::as_path).collect::<BTreeSet<_>>() {
        if !excluded.is_some_and(|excluded| path.starts_with(excluded)) {
            excluded = is_excluded(Both::from_fn(|side| sides[side].get(path))).then_some(path);
            paths.push(path);
        }
    }
    paths
}

fn is_excluded(found: Both<Option<&Node>>) -> bool {
    [found.project, found.peer].contains(&Some(&Node::Excluded))
}

fn file_or_link(found: Both<Option<&Node>>, side: Side) -> Option<Side> {
    found[side].is_some_and(Node::is_file_or_link).then_some(side)
}

/// Both sides changed a path, each in its own way.
struct BothChanged;

/// Merges one path, without regard to what is below it.
fn merge(base: Option<&Node>, found: Both<Option<&Node>>) -> Result<Option<Node>, BothChanged> {
    let Both { project, peer } = found;
    let mut desired = match (project, peer) {
        _ if peer == base => return Ok(project.cloned()),
        _ if project == base => return Ok(peer.cloned()),
        (None, kept) | (kept, None) => return Ok(kept.cloned()),
        _ if same_content(project, peer) || same_content(peer, base) => project.cloned(),
        _ if same_content(project, base) => peer.cloned(),
        _ => return Err(BothChanged),
    };
    let [base, project, peer] = [base, project, peer].map(|node| node.and_then(Node::mode));
    if let (Some(Node::File { mode, .. }), Some(ours), Some(theirs)) = (&mut desired, project, peer)
    {
        *mode = Some(match base {
            Some(base) if base == ours => theirs,
            Some(base) if base == theirs => ours,
            // The file stays as private, and as runnable, as either side had it.
            _ => (ours & theirs) | ((ours | theirs) & 0o111),
        });
    }
    Ok(desired)
}

/// Returns the path that `copy` is a conflict copy of, if it is named like one.
pub fn original_of(copy: &Path) -> Option<PathBuf> {
    const MARK: &[u8] = b".conflict-";
    let name = copy.file_name()?.as_encoded_bytes();
    let (stem, rest) = name.split_at(name.windows(MARK.len()).rposition(|it| it == MARK)?);
    let digits = rest[MARK.len()..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let extension = &rest[MARK.len() + digits..];
    (digits > 0 && extension.first().is_none_or(|byte| *byte == b'.'))
        .then(|| copy.with_file_name(OsString::from_vec([stem, extension].concat())))
}

/// Returns the first `STEM.conflict-N.EXT` that is free, shortened if need be.
fn conflict_path(path: &Path, is_taken: impl Fn(&Path) -> bool) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let extension = path.extension().map(|extension| extension.len() + 1);
    let (stem, extension) = name.split_at(name.len() - extension.filter(|n| *n <= 16).unwrap_or(0));
    let mut number = 1;
    loop {
        let mark = format!(".conflict-{number}");
        let mut kept = stem.len().min(MAX_NAME_BYTES - mark.len() - extension.len());
        // Do not cut a UTF-8 character in two.
        while kept > 0 && stem.get(kept).is_some_and(|byte| byte & 0xc0 == 0x80) {
            kept -= 1;
        }
        let name = [&stem[..kept], mark.as_bytes(), extension].concat();
        let copy = path.with_file_name(OsString::from_vec(name));
        if !is_taken(&copy) {
            return copy;
        }
        number += 1;
    }
}
