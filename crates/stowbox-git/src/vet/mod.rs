//! Judges the commits that the remote lacks against a [`Policy`].
//!
//! Every commit counts, not only the last: a secret that was added and then removed is still in
//! the history. One verdict serves both the gateway, which refuses, and the rescue, which rebuilds.

mod content;
mod filters;
mod gitmodules;
mod history;
mod plaintext;
mod rebuild;

use std::collections::{BTreeMap, BTreeSet};

use self::content::Contents;
use self::filters::Exposed;
pub(crate) use self::history::read_objects;
use self::history::{Change, Commit, Entry};
pub(crate) use self::plaintext::Plaintext;
pub(crate) use self::rebuild::Cleaned;
use crate::byproducts::reason_for;
use crate::lfs::Pointer;
use crate::refs::Refs;
use crate::{Oid, Policy, Reason, Result, RunRepo, Withheld};

/// For each path, what must stand there in place of what the agent committed.
type Fixes = BTreeMap<Vec<u8>, Option<Entry>>;

/// What the sender of some commits can add to them: LFS content, and the output of its filters.
pub(crate) trait ContentSource {
    /// Brings in as much of the content as it can find.
    fn bring(&self, _wanted: &BTreeSet<&Pointer>) -> Result<()> {
        Ok(())
    }

    /// Why no content can be uploaded, if that is known.
    fn obstacle(&self) -> Option<Reason> {
        None
    }

    /// Tells for each filter, path and blob whether the blob is known to be that filter's output.
    fn are_filtered(&self, blobs: &[(&[u8], &[u8], &Oid)]) -> Result<Vec<bool>>;

    /// Lists the files of its working tree that are not ignored.
    fn files(&self) -> Result<Vec<Vec<u8>>>;

    /// Reads `limit` bytes for each filter, path and blob, as a checkout would write the blob. With
    /// no blob it reads the file. It leaves out what it cannot read, or the filter does not change.
    fn plaintexts(
        &self,
        wanted: &[(&[u8], &[u8], Option<&Oid>)],
        limit: usize,
    ) -> Result<Vec<Plaintext>>;
}

/// The new commits, parents first, and what is wrong with them.
#[derive(Default)]
pub(crate) struct Verdict {
    commits: Vec<Judged>,
    positions: BTreeMap<Oid, usize>,
}

struct Judged {
    commit: Commit,
    fixes: Fixes,
    offences: Vec<Withheld>,
    /// Nothing is left of the commit's changes once they are fixed.
    hollow: bool,
}

impl Verdict {
    /// Each offence, with the commit that made it.
    pub(crate) fn offences(&self) -> impl Iterator<Item = (&Oid, &Withheld)> {
        self.commits.iter().flat_map(|j| j.offences.iter().map(|offence| (&j.commit.oid, offence)))
    }

    fn fixes(&self, commit: &Oid) -> Option<&Fixes> {
        Some(&self.commits[*self.positions.get(commit)?].fixes)
    }
}

/// How a merge's tree relates to one of its other parents.
struct MergedSide<'v> {
    /// The paths at which the merge differs from this parent.
    differences: BTreeMap<Vec<u8>, Change>,
    /// Where paths are restricted, those that this parent changed since it forked from the first.
    own_paths: Option<BTreeSet<Vec<u8>>>,
    fixes: Option<&'v Fixes>,
}

impl RunRepo {
    /// Judges what `tips` reach and the remote, whose refs are `refs`, does not.
    pub(crate) fn vet(
        &self,
        tips: &[&Oid],
        refs: &Refs,
        policy: &Policy,
        source: &dyn ContentSource,
    ) -> Result<Verdict> {
        let commits = history::new_commits(self, tips, &self.exempt(refs, policy))?;
        // This comes first, since it adds to the secrets that the contents are searched for.
        let exposed = Exposed::find(self, &commits, tips, policy, source)?;
        let contents = Contents::read(self, &commits, tips, policy, source)?;
        let byproducts = self.byproducts().clone();
        let offence = |commit: &Oid, change: &Change| {
            let Change { path, old, new } = change;
            let reason =
                byproducts.explain(commit, path, old.as_ref(), new.as_ref()).map(reason_for);
            (reason.map(|reason| Withheld::new(policy.show(path), reason)))
                .or_else(|| exposed.offence(change))
                .or_else(|| contents.offence(change, policy))
        };
        let mut verdict = Verdict::default();
        for commit in commits {
            let judged = self.judge(commit, &verdict, offence, policy)?;
            verdict.positions.insert(judged.commit.oid.clone(), verdict.commits.len());
            verdict.commits.push(judged);
        }
        Ok(verdict)
    }

    /// Under `--only`, other people's branches are no way to bring in other paths.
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

    fn judge(
        &self,
        commit: Commit,
        earlier: &Verdict,
        offence: impl Fn(&Oid, &Change) -> Option<Withheld>,
        policy: &Policy,
    ) -> Result<Judged> {
        let sides = self.merged_sides(&commit, earlier, policy)?;
        let first_parent = commit.parents.first().and_then(|parent| earlier.fixes(parent));
        let mut fixes = first_parent.cloned().unwrap_or_default();
        let mut offences = Vec::new();
        let mut hollow = sides.is_empty() && !commit.changes.is_empty();

        for change in &commit.changes {
            let before = fixes.remove(&change.path).unwrap_or_else(|| change.old.clone());
            let source = sides.iter().find(|side| side.supplies(&change.path, policy));
            let after = if let Some(side) = source {
                side.fixes.and_then(|fixes| fixes.get(&change.path)).unwrap_or(&change.new)
            } else if let Some(offence) =
                offence(&commit.oid, change).filter(|_| change.new != before)
            {
                offences.push(offence);
                &before
            } else {
                &change.new
            };
            hollow &= *after == before;
            if *after != change.new {
                fixes.insert(change.path.clone(), after.clone());
            }
        }
        for (undone, reason) in sides.iter().flat_map(|side| side.undone(&commit, policy)) {
            offences.push(Withheld::new(policy.show(&undone.path), reason));
            fixes.insert(undone.path.clone(), undone.old.clone());
        }
        if policy.reveals_secret(&commit.raw) {
            let place = format!("the message of commit {}", commit.oid.short());
            offences.push(Withheld::new(place, Reason::Secret));
        }
        Ok(Judged { commit, fixes, offences, hollow })
    }

    fn merged_sides<'v>(
        &self,
        commit: &Commit,
        earlier: &'v Verdict,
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
    /// Tells whether the merge simply took `path` from this parent, which is judged by itself.
    fn supplies(&self, path: &[u8], policy: &Policy) -> bool {
        !self.differences.contains_key(path)
            && (policy.restriction(path).is_none()
                || self.own_paths.as_ref().is_some_and(|own| own.contains(path)))
    }

    /// This parent's changes to restricted paths that the merge threw away, and so would revert.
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
