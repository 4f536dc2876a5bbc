//! Remembers, inside a workspace, which files were held back for a secret.
//!
//! The secrets themselves are in this machine's database. A run elsewhere may not know them, and
//! would then find nothing wrong with those files.

use stowbox_files::Root;
use stowbox_git::{Reason, RepoPath, Rescue};

use super::handle::Run;
use super::secret_tags;
use crate::model::error::Result;
use crate::state::versioned_file::VersionedFile;

/// Returns the files that were held back for a secret, unless this run knows all the workspace's.
pub(super) fn unverifiable(run: &Run) -> Result<Vec<RepoPath>> {
    let Some(paths) = file(run)?.read()? else { return Ok(Vec::new()) };
    let known = run.exposed_values().iter().map(|value| secret_tags::of(value)).collect();
    Ok(if secret_tags::read(&run.workspace)?.is_subset(&known) { Vec::new() } else { paths })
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
