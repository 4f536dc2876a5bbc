//! Has git check a changed `.gitmodules`, which could attack whoever clones the branch.
//!
//! Packs are received without this check, because one bad file would then block all other work.

use super::history::Change;
use crate::git_sandbox::pipe;
use crate::process::Runnable;
use crate::text::terminated;
use crate::{Error, Result, RunRepo};

/// Returns whether `change` writes a `.gitmodules` with a name, path or URL that git refuses.
pub(super) fn is_unsafe(repo: &RunRepo, change: &Change) -> Result<bool> {
    let name = change.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    let Some(new) = change.new.as_ref().filter(|new| may_be_one(name) && !new.is_submodule())
    else {
        return Ok(false);
    };
    let entry = [format!("{} blob {}\t", new.mode, new.oid).as_bytes(), name].concat();
    let tree = repo.git(&["mktree", "-z"]).oid(terminated([entry]))?;
    match pipe(repo.pack([&tree], [], &[])?, repo.git(&["index-pack", "--stdin", "--strict"])) {
        Err(Error::Failed { .. }) => Ok(true),
        other => other.map(|()| false),
    }
}

/// Some file systems ignore case and invisible characters, or know a file as `GITMOD~1`.
fn may_be_one(name: &[u8]) -> bool {
    let plain: Vec<_> = name.iter().filter(|b| b.is_ascii()).map(u8::to_ascii_lowercase).collect();
    memchr::memmem::find(&plain, b"gitmodules").is_some()
        || plain.windows(2).any(|pair| pair[0] == b'~' && pair[1].is_ascii_digit())
}
