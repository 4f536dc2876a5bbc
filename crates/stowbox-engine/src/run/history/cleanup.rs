//! Finishes a removal in a bucket, where a pack that is no longer needed is marked first, and can
//! be deleted only a day later.
//!
//! Until then `cleanups/` has a file for the bucket, with its credentials, sealed. The file's
//! modification time is when the bucket was last checked.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, ErrorKind, Result};
use stowbox_model::variables::Variables;
use stowbox_snapshot::{Bucket, Prune, Store};

use super::store::{BucketAccess, open_store};
use crate::state::home::{Home, make_folder, unless_missing, write_durably};
use crate::state::seal::Seal;

const LABEL: &str = "the store's credentials for deleting packs";
const INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Cleanup {
    access: BucketAccess,
    /// Whether the packs of every removal so far are marked.
    is_marked: bool,
}

/// Schedules a cleanup of a bucket, and returns the cleanup's file.
pub(super) fn schedule(home: &Home, access: &BucketAccess) -> Result<PathBuf> {
    let identity = Bucket::open(&access.url, &access.variables.0)?.identity();
    let path = folder(home).join(&blake3::hash(identity.as_bytes()).to_hex()[..16]);
    let _lock = lock(home)?;
    write(home, &path, &Cleanup { access: access.clone(), is_marked: false }).map(|()| path)
}

/// Schedules the deletion of the packs that a prune has marked in the bucket of `store`.
pub(crate) fn delete_packs_later(home: &Home, store: &Store, variables: &Variables) -> Result<()> {
    // A note in a directory that is not durable would be lost, so its placement prunes instead.
    let url = store.bucket_url().filter(|_| home.capabilities().is_durable);
    url.into_iter().try_for_each(|url| schedule(home, &BucketAccess::new(url, variables)).map(drop))
}

/// Says whether any bucket is due to be checked.
pub(super) fn is_any_due(home: &Home) -> bool {
    files(home).any(|path| is_due(&path))
}

/// Advances each cleanup that is due or, if a user asks, all of them.
pub(super) fn advance_all(home: &Home, is_asked: bool) -> Result<()> {
    let chosen = files(home).filter(|path| is_asked || is_due(path));
    chosen.map(|path| advance(home, &path)).collect::<Vec<_>>().into_iter().collect()
}

/// Marks the packs that are not needed, and deletes those that have waited long enough.
pub(super) fn advance(home: &Home, path: &Path) -> Result<()> {
    let read = || fs::read(path).ok();
    let Some(sealed) = read() else { return Ok(()) };
    let delete = || unless_missing(fs::remove_file(path)).cannot(format_args!("delete {LABEL}"));
    // A damaged one would start a sweeper with every run.
    let Cleanup { access, is_marked } =
        Seal::open(home)?.reveal_json(LABEL, &sealed).inspect_err(|_| drop(delete()))?;
    let is_waiting = has_waiting_packs(home, &access, is_marked);

    let _lock = lock(home)?;
    // A concurrent removal may have rewritten the file, and then it owns the cleanup.
    if read() == Some(sealed) {
        // Credentials that are refused will not get better.
        let is_pending =
            is_waiting.as_ref().map_or_else(|error| error.kind == ErrorKind::Temporary, |it| *it);
        if is_pending && home.capabilities().is_durable {
            write(home, path, &Cleanup { access, is_marked: is_marked || is_waiting.is_ok() })?;
        } else {
            delete()?;
        }
    }
    is_waiting.map(drop)
}

fn has_waiting_packs(home: &Home, access: &BucketAccess, is_marked: bool) -> Result<bool> {
    let store = open_store(home, Some(&access.url), &access.variables)?;
    let prune = Prune { retention: None, ..Prune::default() };
    // A prune reads every head in the bucket, where this takes one listing.
    match is_marked.then(|| store.oldest_unused_mark()).transpose()? {
        Some(None) => Ok(false),
        Some(Some(age)) if age < prune.grace => Ok(true),
        _ => Ok(store.prune(&prune)?.remote_packs_waiting > 0),
    }
}

fn write(home: &Home, path: &Path, cleanup: &Cleanup) -> Result<()> {
    let sealed = Seal::open(home)?.close_json(LABEL, cleanup)?;
    write_durably(path, &sealed).cannot(format_args!("keep {LABEL}"))
}

fn lock(home: &Home) -> Result<File> {
    let handle = make_folder(&folder(home)).and_then(|()| File::open(folder(home)));
    handle.and_then(|handle| handle.lock().map(|()| handle)).cannot("lock the list of cleanups")
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("cleanups")
}

/// Leaves out the temporary files of writes that are under way.
fn files(home: &Home) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder(home)).into_iter().flatten().flatten();
    let whole = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    whole.map(|entry| entry.path())
}

/// Says whether the file at `path` was last written an interval ago.
pub(super) fn is_due(path: &Path) -> bool {
    let written = fs::metadata(path).and_then(|found| found.modified());
    written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age >= INTERVAL))
}
