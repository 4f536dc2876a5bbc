//! Tells the sandbox which commits of its last push were rewritten, so that its branches can follow.
//!
//! Each is a loose ref in the run's repository, named after the original. `remote_helper.sh` reads
//! them at [`PATH`], which does not ask the remote.

use std::fs;

use crate::error::At;
use crate::{Oid, Result, RunRepo, gitdir};

pub(super) const PATH: &str = "rewritten/";
const REFS: &str = "refs/stowbox/rewritten";

pub(super) fn announce(repo: &RunRepo, original: &Oid, pushed: &Oid) -> Result<()> {
    if original == pushed {
        return Ok(());
    }
    let folder = repo.dir.join(REFS);
    fs::create_dir_all(&folder).at(&folder)?;
    gitdir::replace(&folder.join(original.as_str()), format!("{pushed}\n"))
}

/// Call it before each fetch or push: after a later one, the agent may want the original again.
pub(super) fn forget(repo: &RunRepo) -> Result<()> {
    gitdir::remove_tree(&repo.dir.join(REFS))
}
