//! Remembers, inside a workspace, which files were held back for a secret.
//!
//! The secrets themselves are in this machine's database. A run elsewhere may not know them, and
//! would then find nothing wrong with those files.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stowbox_files::Root;
use stowbox_git::{Reason, RepoPath, Rescue};

use crate::error::Result;
use crate::exposed::tags;
use crate::run::Run;
use crate::setup::VersionedFile;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Record {
    paths: Vec<RepoPath>,
    /// Two bytes of a hash of each secret that was known then: too few to find a secret by.
    secrets: BTreeSet<[u8; 2]>,
}

/// Returns the files that were held back for a secret which this run may not know.
pub(crate) fn unverifiable(run: &Run) -> Result<Vec<RepoPath>> {
    let record: Record = file(run)?.read()?.unwrap_or_default();
    Ok(if record.secrets.is_subset(&known(run)) { Vec::new() } else { record.paths })
}

/// Notes what `rescue` has held back.
pub(crate) fn note(run: &Run, rescue: &Rescue) -> Result<()> {
    let file = file(run)?;
    let earlier: Record = file.read()?.unwrap_or_default();
    let for_secret = |reason| matches!(reason, Reason::Secret | Reason::SuspectedSecret);
    let held = rescue.withheld.iter().filter(|it| for_secret(it.reason));
    let record = Record {
        paths: held.filter_map(|it| RepoPath::new(&it.path).ok()).collect(),
        secrets: &known(run) | &earlier.secrets,
    };
    match record.paths.is_empty() || record.secrets.is_empty() {
        true if earlier != Record::default() => file.remove(),
        false if earlier != record => file.write(&record),
        _ => Ok(()),
    }
}

fn known(run: &Run) -> BTreeSet<[u8; 2]> {
    run.exposed_values().iter().map(|value| tags::of(value)).collect()
}

fn file(run: &Run) -> Result<VersionedFile> {
    VersionedFile::new(&run.workspace.folder(Root::Data), "withheld.json")
}
