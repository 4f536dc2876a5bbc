//! Finds the files that were committed without the git filter that their path has.

use std::collections::{BTreeMap, BTreeSet};

use super::ContentSource;
use super::history::Commit;
use crate::process::Job;
use crate::text::terminated;
use crate::{Oid, Result, RunRepo, tree};

/// Returns each such path with its blob. A filter counts if the base or any of `tips` names it.
pub(super) fn unfiltered(
    repo: &RunRepo,
    commits: &[Commit],
    tips: &[&Oid],
    source: &dyn ContentSource,
) -> Result<BTreeSet<(Vec<u8>, Oid)>> {
    let changes = || commits.iter().flat_map(|commit| &commit.changes);
    let mut originals = BTreeMap::new();
    for change in changes() {
        originals.entry(&change.path).or_insert(&change.old);
    }
    // Moving a file that the remote has adds nothing to it.
    let published: BTreeSet<_> = originals.values().copied().flatten().map(|it| &it.oid).collect();
    let added: BTreeSet<_> = changes()
        .filter_map(|change| Some((&change.path[..], change.new.as_ref()?)))
        .filter(|(_, new)| !new.is_submodule() && !new.is_link() && !published.contains(&new.oid))
        .map(|(path, new)| (path, &new.oid))
        .collect();
    if added.is_empty() {
        return Ok(BTreeSet::new());
    }

    let mut filters = BTreeMap::new();
    for commit in with_filters(repo, repo.source().start().into_iter().chain(tips.to_vec()))? {
        let ask = repo.git(&["check-attr", "--cached", "--stdin", "-z", "filter"]);
        let ask = ask.env("GIT_INDEX_FILE", repo.scratch_index(&commit)?);
        filters.extend(tree::filters(&ask.feed(terminated(added.iter().map(|(path, _)| path)))?));
    }
    let suspects =
        added.into_iter().filter_map(|(path, oid)| Some((&filters.get(path)?[..], path, oid)));
    let suspects = Vec::from_iter(suspects);
    let answers = suspects.iter().zip(source.are_filtered(&suspects)?);
    let plain = answers.filter(|(_, is_filtered)| !is_filtered);
    Ok(plain.map(|((_, path, oid), _)| (path.to_vec(), (*oid).clone())).collect())
}

/// Rules filters out for nearly every repository, with one process.
fn with_filters<'a>(
    repo: &RunRepo,
    commits: impl Iterator<Item = &'a Oid>,
) -> Result<BTreeSet<Oid>> {
    let commits: BTreeSet<_> = commits.cloned().collect();
    let search = repo.git(&["grep", "-q", "-F", "filter="]).args(commits.iter().map(Oid::as_str));
    let is_named = repo.dir.join("info/attributes").exists()
        || search.args(["--", ":(glob)**/.gitattributes"]).test()?;
    Ok(if is_named { commits } else { BTreeSet::new() })
}
