//! Reads commits and their changes from the run's repository.

use std::collections::BTreeSet;
use std::io;

use crate::objects::{commit_headers, read_objects};
use crate::process::Runnable;
use crate::text::{records, revisions};
use crate::tree::Entry;
use crate::{Error, Oid, Result, RunRepo};

const RAW_DIFF: [&str; 6] =
    ["--raw", "-r", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"];
/// The limit on the total size of the new commits' headers and messages.
const MAX_COMMIT_BYTES: u64 = 64 << 20;

pub(super) struct Change {
    pub(super) path: Vec<u8>,
    pub(super) old: Option<Entry>,
    pub(super) new: Option<Entry>,
}

pub(super) struct Commit {
    pub(super) oid: Oid,
    pub(super) parents: Vec<Oid>,
    /// The whole object.
    pub(super) raw: Vec<u8>,
    /// The difference from the first parent.
    pub(super) changes: Vec<Change>,
}

/// The commits that `tips` reach and `known` do not, parents first.
pub(super) fn new_commits(
    repo: &RunRepo,
    tips: &[&Oid],
    known: &BTreeSet<Oid>,
) -> Result<Vec<Commit>> {
    if tips.iter().all(|tip| known.contains(tip)) {
        return Ok(Vec::new());
    }
    let log = repo
        .git(&["log", "--stdin", "--reverse", "--topo-order", "--root", "--format=%H"])
        .args(["--diff-merges=first-parent"])
        .args(RAW_DIFF)
        .run_with(revisions(tips.iter().copied(), known))?;
    let mut commits: Vec<Commit> = Vec::new();
    let mut records = records(&log);
    while let Some(record) = records.next() {
        if let Some(oid) = Oid::parse(record) {
            commits.push(Commit { oid, parents: Vec::new(), raw: Vec::new(), changes: Vec::new() });
        } else {
            let (commit, change) = commits
                .last_mut()
                .zip(change(record, records.next()))
                .ok_or_else(|| Error::bad_output("git log"))?;
            commit.changes.push(change);
        }
    }

    // The tips are read too, because `git log` accepts a tag or a blob in place of a commit.
    let oids: Vec<Oid> =
        commits.iter().map(|c| &c.oid).chain(tips.iter().copied()).cloned().collect();
    let (mut room, mut unread) = (MAX_COMMIT_BYTES, commits.iter_mut());
    let mut acceptable = true;
    read_objects(repo, &oids, |object| {
        acceptable &= object.kind == "commit" && object.size <= room;
        if let Some(commit) = unread.next().filter(|_| acceptable) {
            room -= object.size;
            object.content.read_to_end(&mut commit.raw)?;
            commit.parents =
                commit_headers(&commit.raw, "parent ").filter_map(Oid::parse).collect();
        }
        Ok(())
    })?;
    if !acceptable {
        let detail = "a branch must point to a commit, and new commits may have 64 MiB of messages";
        return Err(Error::Failed { step: "checking the commits".into(), detail: detail.into() });
    }
    Ok(commits)
}

/// Reads `:OLD_MODE NEW_MODE OLD_OID NEW_OID STATUS`.
fn change(record: &[u8], path: Option<&[u8]>) -> Option<Change> {
    let fields = str::from_utf8(record).ok()?.trim_start().strip_prefix(':')?;
    let [old_mode, new_mode, old, new, _] = fields.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let entry = |mode: &str, oid| Some(Entry { mode: mode.to_owned(), oid: Oid::parse(oid)? });
    Some(Change { path: path?.to_vec(), old: entry(old_mode, old), new: entry(new_mode, new) })
}

pub(super) fn diff(repo: &RunRepo, from: &Oid, to: &Oid) -> Result<Vec<Change>> {
    let output =
        repo.git(&["diff-tree"]).args(RAW_DIFF).args([from.as_str(), to.as_str()]).run()?;
    changes(&output).ok_or_else(|| Error::bad_output("git diff-tree"))
}

/// The files that the last commits up to `tip` have removed.
pub(super) fn recent_removals(repo: &RunRepo, tip: &Oid) -> Result<Vec<Change>> {
    let recent =
        repo.git(&["rev-list", "--first-parent", "--max-count=200", tip.as_str()]).run()?;
    let ask = repo.git(&["diff-tree", "--stdin", "--no-commit-id", "-m", "--diff-filter=D"]);
    changes(&ask.args(RAW_DIFF).run_with(&recent[..])?)
        .ok_or_else(|| Error::bad_output("git diff-tree"))
}

fn changes(raw_diff: &[u8]) -> Option<Vec<Change>> {
    let mut records = records(raw_diff);
    std::iter::from_fn(|| Some(change(records.next()?, records.next()))).collect()
}

/// The paths that `side` changed since it forked from `main`.
pub(crate) fn paths_since_fork(
    repo: &RunRepo,
    main: &Oid,
    side: &Oid,
) -> Result<BTreeSet<Vec<u8>>> {
    let fork = repo.git(&["merge-base", main.as_str(), side.as_str()]).output(io::empty())?.stdout;
    let fork = Oid::parse(fork).unwrap_or_else(|| repo.spec.format.empty_tree());
    Ok(diff(repo, &fork, side)?.into_iter().map(|change| change.path).collect())
}
