//! Replaces or removes a file only if it is still the expected version.
//!
//! Linux has no conditional rename. So the file is first moved to a temporary
//! name, where nobody will open it, and is then checked and either deleted or put
//! back. That name holds the hashes of the versions that may be deleted, so that
//! after a kill a sync's next scan can tell a leftover from someone's work.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::MetadataExt;

use jiff::Timestamp;
use rustix::fs::{self, OFlags, RenameFlags};
use rustix::io::Errno;
use stowbox_util::if_present;

use crate::dir::Dir;
use crate::hash::Hash;
use crate::staged::{Staged, TEMPORARY_PREFIX, rename_new, temporary_name};

/// How much of each hash a temporary name holds.
const HASH_DIGITS: usize = 32;

/// A file that was still being written, and has not been touched for this long, is abandoned.
pub(crate) const ABANDONED_SECONDS: i64 = 24 * 60 * 60;

/// Puts `staged`, whose hash is `new`, in the place of `name`. Returns false if that is not `old`.
pub(crate) fn replace(
    dir: &Dir,
    name: &OsStr,
    old: &Hash,
    staged: &Staged,
    new: &Hash,
) -> io::Result<bool> {
    if hash_of(dir, name)?.as_ref() != Some(old) {
        return Ok(false);
    }
    let temporary = swap_name(&[old, new])?;
    staged.link(dir, &temporary)?;
    let exchange = || fs::renameat_with(dir, &temporary, dir, name, RenameFlags::EXCHANGE);
    let replaced = match exchange() {
        Ok(()) if matches!(hash_of(dir, &temporary), Ok(Some(hash)) if hash == *old) => {
            return dir.remove_file(&temporary).map(|()| true);
        }
        Ok(()) => exchange().map(|()| false).map_err(Into::into),
        // Where the file system cannot exchange, the name is missing for a moment.
        Err(Errno::INVAL) => match remove(dir, name, old) {
            Ok(true) => rename_new(dir, &temporary, dir, name).map(|()| true),
            other => other,
        },
        Err(error) => Err(error.into()),
    };
    clear_leftover(dir, &temporary)?;
    replaced
}

/// Removes the file or link `name`. Returns false if it is not `old`.
pub(crate) fn remove(dir: &Dir, name: &OsStr, old: &Hash) -> io::Result<bool> {
    if hash_of(dir, name)?.as_ref() != Some(old) {
        return Ok(false);
    }
    let temporary = swap_name(&[old])?;
    rename_new(dir, name, dir, &temporary)?;
    if matches!(hash_of(dir, &temporary), Ok(Some(hash)) if hash == *old) {
        return dir.remove_file(&temporary).map(|()| true);
    }
    rename_new(dir, &temporary, dir, name)
        .or_else(|_| clear_leftover(dir, &temporary))
        .map(|()| false)
}

/// Deletes a temporary file that holds a known version, and gives any other a permanent name.
pub(crate) fn clear_leftover(dir: &Dir, name: &OsStr) -> io::Result<()> {
    let Some(suffix) = name.to_str().and_then(|name| name.strip_prefix(TEMPORARY_PREFIX)) else {
        return Ok(());
    };
    let Some(metadata) = dir.metadata(name)? else { return Ok(()) };
    let Some((random, hashes)) = suffix.split_once('-') else {
        let is_abandoned = Timestamp::now().as_second() - metadata.ctime() > ABANDONED_SECONDS;
        return if is_abandoned { dir.remove_file(name) } else { Ok(()) };
    };
    if hash_of(dir, name)?.is_some_and(|hash| hashes.split('-').any(|it| it == digits(&hash))) {
        return dir.remove_file(name);
    }
    let permanent = format!("recovered.conflict-{random}");
    if_present(rename_new(dir, name, dir, permanent.as_ref())).map(drop)
}

fn swap_name(disposable: &[&Hash]) -> io::Result<OsString> {
    let mut name = temporary_name()?;
    for hash in disposable {
        name.push(format!("-{}", digits(hash)));
    }
    Ok(name)
}

fn digits(hash: &Hash) -> &str {
    hash.0.get(..HASH_DIGITS).unwrap_or(&hash.0)
}

/// Returns the hash of a file or link, and `None` for anything else.
pub(crate) fn hash_of(dir: &Dir, name: &OsStr) -> io::Result<Option<Hash>> {
    if let Some(target) = dir.link_target(name)? {
        return Ok(Some(Hash::of_link(&target)));
    }
    let Some(file) = if_present(dir.regular_file(name, OFlags::RDONLY))?.flatten() else {
        return Ok(None);
    };
    Ok(Some(blake3::Hasher::new().update_reader(file)?.finalize().into()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_leftover_is_deleted_unless_it_holds_an_edit() {
        let scratch = tempfile::tempdir().unwrap();
        let dir = Dir::open_trusted(scratch.path()).unwrap();
        let [old, new] = ["old", "new"].map(|text| blake3::hash(text.as_bytes()).into());
        for text in ["old", "new", "edited"] {
            let name = swap_name(&[&old, &new]).unwrap();
            fs::write(scratch.path().join(&name), text).unwrap();
            clear_leftover(&dir, &name).unwrap();
        }
        let [kept] = dir.names().unwrap().try_into().unwrap();
        assert!(kept.to_str().unwrap().starts_with("recovered.conflict-"));
        assert_eq!(fs::read(scratch.path().join(kept)).unwrap(), b"edited");
    }
}
