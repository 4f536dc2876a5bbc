//! Protects a workspace's secrets on a machine whose database lacks them.
//!
//! The workspace has only their tags, and a list of the files that were held back. A job can come by
//! such a value only in the workspace's files, so the check looks for it there too.

use std::collections::BTreeSet;

use stowbox_egress::encodings;
use stowbox_files::Root;
use stowbox_git::secrets::{Kind, Scanner, secrets_in_file};
use stowbox_git::{Reason, RepoPath, Rescue};
use stowbox_model::error::Result;

use super::handle::Run;
use super::secret_tags;
use super::workspace::Workspace;
use crate::config::exposed::read_files;
use crate::state::versioned_file::VersionedFile;

/// Adds to `scanner` the workspace's secrets that this run lacks and can find. If it lacks any,
/// returns the files that were held back for a secret.
pub(super) fn cover_unknown_secrets(run: &Run, scanner: &Scanner) -> Result<Vec<RepoPath>> {
    let known = run.exposed_values().iter().map(|value| secret_tags::of(value)).collect();
    let unknown = &secret_tags::read(&run.workspace)? - &known;
    if unknown.is_empty() {
        return Ok(Vec::new());
    }
    // Later, each new word of the job's could match a tag by chance.
    run.secret_search.call_once(|| search(run, &unknown, scanner));
    Ok(file(run)?.read()?.unwrap_or_default())
}

fn search(run: &Run, tags: &BTreeSet<[u8; 2]>, scanner: &Scanner) {
    // The user's own folders did not come from another machine.
    let workspace = Workspace::new(&run.home, run.workspace.name.clone());
    let kind = Kind::Given("a secret of an earlier run".into());
    for (name, content) in
        Root::ALL.iter().flat_map(|it| read_files(&run.home, &workspace.folder(*it)))
    {
        let secrets = secrets_in_file(&name, &content);
        let words = candidates(str::from_utf8(&content).unwrap_or_default());
        for value in words.chain(secrets.iter().map(|(_, value)| value.as_str())) {
            if tags.contains(&secret_tags::of(value)) {
                scanner.add(&kind, encodings(value));
            }
        }
    }
}

/// Returns the words of `text` that may be passwords. A tag is too short to test ordinary words by.
fn candidates(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|next: char| next.is_whitespace() || "\"'`\\".contains(next));
    let with_parts = words.flat_map(|word| {
        let value = word.split_once('=').map(|(_, value)| value);
        word.split(['=', ':', '@', ',', ';', '&']).chain([word]).chain(value)
    });
    with_parts.filter(|word| word.len() >= 8 && word.contains(|next: char| next.is_ascii_digit()))
}

/// Notes what `rescue` has held back.
pub(crate) fn note(run: &Run, rescue: &Rescue) -> Result<()> {
    let for_secret = |reason| matches!(reason, Reason::Secret | Reason::SuspectedSecret);
    let held = rescue.withheld.iter().filter(|it| for_secret(it.reason));
    let paths: Vec<_> = held.filter_map(|it| RepoPath::new(&it.path).ok()).collect();
    let file = file(run)?;
    match file.read::<Vec<RepoPath>>()?.unwrap_or_default() {
        earlier if earlier == paths => Ok(()),
        _ if paths.is_empty() => file.remove(),
        _ => file.write(&paths),
    }
}

fn file(run: &Run) -> Result<VersionedFile> {
    VersionedFile::new(&run.workspace.folder(Root::Data), "withheld.json")
}
