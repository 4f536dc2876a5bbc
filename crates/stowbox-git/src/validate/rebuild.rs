//! Rebuilds commits without their policy violations.
//!
//! Messages, authors and dates are kept and nothing is added, so the result is the same each time.

use std::collections::{BTreeMap, BTreeSet};

use super::validation::{CheckedCommit, Validation};
use crate::objects::{commit_headers, commit_message};
use crate::process::Runnable;
use crate::rewrite::Rewritten;
use crate::{Error, Oid, Policy, Result, RunRepo};

const SCRATCH_BRANCH: &str = "refs/stowbox/rebuild";

/// Maps each validated commit to the one that may be pushed in its place.
#[derive(Default)]
pub(crate) struct Rebuilt {
    replacements: BTreeMap<Oid, Oid>,
    new: BTreeSet<Oid>,
}

impl Rebuilt {
    pub(crate) fn replacement<'a>(&'a self, commit: &'a Oid) -> &'a Oid {
        self.replacements.get(commit).unwrap_or(commit)
    }

    /// Returns whether `commit` is, or replaces, a commit that the remote lacks.
    pub(crate) fn is_new(&self, commit: &Oid) -> bool {
        self.new.contains(commit)
    }

    /// Replaces each result in turn by what it was `rewritten` to.
    pub(crate) fn follow(&mut self, rewritten: &Rewritten) {
        let rewrite = |commit: &Oid| rewritten.replacement(commit).clone();
        let mut replacements = rewritten.replacements.clone();
        replacements.extend(self.replacements.iter().map(|(old, new)| (old.clone(), rewrite(new))));
        self.replacements = replacements;
        self.new = self.new.iter().map(rewrite).collect();
        self.new.retain(|commit| !rewritten.published.contains(commit));
    }
}

/// A commit's replacement, before `git fast-import` has run.
#[derive(Clone, Copy, PartialEq)]
enum Target<'a> {
    Existing(&'a Oid),
    /// The position among the rebuilt commits.
    Mark(usize),
}

impl Validation {
    pub(crate) fn rebuild(&self, repo: &RunRepo, policy: &Policy) -> Result<Rebuilt> {
        let mut rebuilt = Rebuilt::default();
        let mut targets: BTreeMap<&Oid, Target<'_>> = BTreeMap::new();
        let (mut script, mut marks) = (Vec::new(), 0);
        for checked in &self.commits {
            let commit = &checked.commit;
            let target_of =
                |parent| targets.get(parent).copied().unwrap_or(Target::Existing(parent));
            let mut parents: Vec<_> = commit.parents.iter().map(target_of).collect();
            parents.dedup();
            if checked.violations.is_empty()
                && commit.parents.iter().all(|p| !targets.contains_key(p))
            {
                rebuilt.new.insert(commit.oid.clone());
            } else if let (true, [parent]) = (checked.becomes_empty, &parents[..]) {
                targets.insert(&commit.oid, *parent);
            } else {
                write_commit(&mut script, checked, marks, &parents, policy);
                targets.insert(&commit.oid, Target::Mark(marks));
                marks += 1;
            }
        }

        let imported = if marks == 0 { Vec::new() } else { import(repo, script)? };
        for (commit, target) in targets {
            let replacement = match target {
                Target::Existing(oid) => oid,
                Target::Mark(mark) => {
                    imported.get(mark).ok_or_else(|| Error::bad_output("git fast-import"))?
                }
            };
            rebuilt.replacements.insert(commit.clone(), replacement.clone());
        }
        rebuilt.new.extend(imported);
        Ok(rebuilt)
    }
}

fn import(repo: &RunRepo, mut script: Vec<u8>) -> Result<Vec<Oid>> {
    // An unborn branch is not written, so the import leaves objects and nothing else.
    script.extend(format!("reset {SCRATCH_BRANCH}\ndone\n").bytes());
    let import = repo.git(&["fast-import", "--quiet", "--done", "--date-format=raw-permissive"]);
    Ok(import.run_with(&script[..])?.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect())
}

fn write_commit(
    script: &mut Vec<u8>,
    checked: &CheckedCommit,
    mark: usize,
    parents: &[Target<'_>],
    policy: &Policy,
) {
    let commit = &checked.commit;
    script.extend(
        format!("reset {SCRATCH_BRANCH}\ncommit {SCRATCH_BRANCH}\nmark :{}\n", mark + 1).bytes(),
    );
    for name in ["author ", "committer ", "encoding "] {
        if let Some(value) = commit_headers(&commit.raw, name).next() {
            script.extend([name.as_bytes(), &policy.mask(value), b"\n"].concat());
        }
    }
    let message = policy.mask(commit_message(&commit.raw));
    script.extend([format!("data {}\n", message.len()).as_bytes(), &message, b"\n"].concat());

    let mut line = |text: String| script.extend(text.bytes().chain([b'\n']));
    for (position, parent) in parents.iter().enumerate() {
        let verb = if position == 0 { "from" } else { "merge" };
        line(match parent {
            Target::Existing(oid) => format!("{verb} {oid}"),
            Target::Mark(mark) => format!("{verb} :{}", mark + 1),
        });
    }
    for tree in commit_headers(&commit.raw, "tree ").filter_map(Oid::parse) {
        line(format!("M 040000 {tree} \"\""));
    }
    // Removals go first, since a restored file may take the place of a removed folder.
    for (path, _) in checked.fixes.iter().filter(|(_, entry)| entry.is_none()) {
        line(format!("D {}", escaped(path)));
    }
    for (path, entry) in checked.fixes.iter().filter_map(|(path, e)| Some((path, e.as_ref()?))) {
        line(format!("M {} {} {}", entry.mode, entry.oid, escaped(path)));
    }
    line(format!("\nget-mark :{}", mark + 1));
}

fn escaped(path: &[u8]) -> String {
    format!("\"{}\"", path.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}
