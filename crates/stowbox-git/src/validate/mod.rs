//! Validates the commits that the remote lacks against a [`Policy`].
//!
//! Every commit counts, not only the last: a secret that was added and then removed is still in the
//! history. The gateway refuses a push with violations, and the rescue rebuilds the commits without
//! them.

mod content;
mod filters;
mod gitmodules;
mod history;
mod plaintext;
mod rebuild;
mod source;
mod validation;

use std::collections::{BTreeMap, BTreeSet};

use self::content::Contents;
use self::filters::FilterLeaks;
pub(crate) use self::history::paths_since_fork;
use self::history::{Change, Commit};
pub(crate) use self::plaintext::{INITIAL_PLAINTEXTS, Plaintext};
pub(crate) use self::rebuild::Rebuilt;
pub(crate) use self::source::ContentSource;
use self::validation::{CheckedCommit, Fixes, Validation};
use crate::byproducts::reason_for;
use crate::refs::Refs;
use crate::{Oid, Policy, Reason, Result, RunRepo, Withheld};

/// How a merge's tree relates to one of its other parents.
struct MergedSide<'v> {
    /// The paths at which the merge differs from this parent.
    differences: BTreeMap<Vec<u8>, Change>,
    /// If the policy restricts paths: the paths that this parent changed since it forked from the
    /// first.
    own_paths: Option<BTreeSet<Vec<u8>>>,
    fixes: Option<&'v Fixes>,
}

impl RunRepo {
    /// Validates the commits that `tips` reach and the remote's `refs` do not.
    pub(crate) fn validate(
        &self,
        tips: &[&Oid],
        refs: &Refs,
        policy: &Policy,
        source: &dyn ContentSource,
    ) -> Result<Validation> {
        let commits = history::new_commits(self, tips, &self.exempt(refs, policy))?;
        // This comes first, since it adds to the secrets that the contents are searched for.
        let leaks = FilterLeaks::find(self, &commits, tips, policy, source)?;
        let contents = Contents::read(self, &commits, tips, policy, source)?;
        let byproducts = self.byproducts().clone();
        let violation = |commit: &Oid, change: &Change| {
            let Change { path, old, new } = change;
            let reason = byproducts
                .changes_between(commit, path, old.as_ref(), new.as_ref())
                .map(reason_for);
            (reason.map(|reason| Withheld::new(policy.show(path), reason)))
                .or_else(|| leaks.violation(change))
                .or_else(|| contents.violation(change, policy))
        };
        let mut validation = Validation::default();
        for commit in commits {
            let checked = self.validate_commit(commit, &validation, violation, policy)?;
            validation.positions.insert(checked.commit.oid.clone(), validation.commits.len());
            validation.commits.push(checked);
        }
        Ok(validation)
    }

    /// Returns the tips whose history is not validated. Under `--only` these exclude other people's
    /// branches, which could otherwise bring in other paths.
    fn exempt(&self, refs: &Refs, policy: &Policy) -> BTreeSet<Oid> {
        if policy.only.is_empty() {
            return self.published(refs);
        }
        let branch = &self.source().branch;
        let own = refs
            .under("refs/heads/")
            .filter(|(name, _)| name.parse().is_ok_and(|n| branch.covers(&n)));
        let mut exempt = self.published(&Refs::default());
        exempt.extend(own.map(|(_, tip)| tip).chain(self.base_tip(refs)).cloned());
        exempt
    }

    fn validate_commit(
        &self,
        commit: Commit,
        earlier: &Validation,
        violation: impl Fn(&Oid, &Change) -> Option<Withheld>,
        policy: &Policy,
    ) -> Result<CheckedCommit> {
        let sides = self.merged_sides(&commit, earlier, policy)?;
        let first_parent = commit.parents.first().and_then(|parent| earlier.fixes(parent));
        let mut fixes = first_parent.cloned().unwrap_or_default();
        let mut violations = Vec::new();
        let mut becomes_empty = sides.is_empty() && !commit.changes.is_empty();

        for change in &commit.changes {
            let before = fixes.remove(&change.path).unwrap_or_else(|| change.old.clone());
            let source = sides.iter().find(|side| side.supplies(&change.path, policy));
            let after = if let Some(side) = source {
                side.fixes.and_then(|fixes| fixes.get(&change.path)).unwrap_or(&change.new)
            } else if let Some(violation) =
                violation(&commit.oid, change).filter(|_| change.new != before)
            {
                violations.push(violation);
                &before
            } else {
                &change.new
            };
            becomes_empty &= *after == before;
            if *after != change.new {
                fixes.insert(change.path.clone(), after.clone());
            }
        }
        for (undone, reason) in sides.iter().flat_map(|side| side.undone(&commit, policy)) {
            violations.push(Withheld::new(policy.show(&undone.path), reason));
            fixes.insert(undone.path.clone(), undone.old.clone());
        }
        if policy.reveals_secret(&commit.raw) {
            let place = format!("the message of commit {}", commit.oid.short());
            violations.push(Withheld::new(place, Reason::Secret));
        }
        Ok(CheckedCommit { commit, fixes, violations, becomes_empty })
    }

    fn merged_sides<'v>(
        &self,
        commit: &Commit,
        earlier: &'v Validation,
        policy: &Policy,
    ) -> Result<Vec<MergedSide<'v>>> {
        let Some((first, others)) = commit.parents.split_first() else { return Ok(Vec::new()) };
        let side = |parent| {
            let differences = history::diff(self, parent, &commit.oid)?;
            let own_paths =
                policy.restricts_paths().then(|| history::paths_since_fork(self, first, parent));
            Ok(MergedSide {
                differences: differences.into_iter().map(|c| (c.path.clone(), c)).collect(),
                own_paths: own_paths.transpose()?,
                fixes: earlier.fixes(parent),
            })
        };
        others.iter().map(side).collect()
    }
}

impl MergedSide<'_> {
    /// Returns whether the merge took `path` unchanged from this parent, which is validated
    /// separately.
    fn supplies(&self, path: &[u8], policy: &Policy) -> bool {
        !self.differences.contains_key(path)
            && (policy.restriction(path).is_none()
                || self.own_paths.as_ref().is_some_and(|own| own.contains(path)))
    }

    /// Returns this parent's changes to restricted paths that the merge discarded, and so would
    /// revert.
    fn undone<'a>(
        &'a self,
        merge: &'a Commit,
        policy: &'a Policy,
    ) -> impl Iterator<Item = (&'a Change, Reason)> {
        (self.own_paths.iter().flatten())
            .filter(|path| self.fixes.is_none_or(|fixes| !fixes.contains_key(*path)))
            .filter_map(|path| self.differences.get(path).zip(policy.restriction(path)))
            .filter(|(undone, _)| merge.changes.iter().all(|change| change.path != undone.path))
    }
}
