//! Two-way sync of a workspace's project with a host folder or a bucket prefix.

use std::path::{Path, PathBuf};

use stowbox_files::sync::{Peer, SyncError, Syncer};
use stowbox_files::{Root, SkipReason};
use stowbox_snapshot::Bucket;

use super::History;
use super::runs::warn;
use crate::error::{Error, Result};
use crate::home::real_path;
use crate::injection;
use crate::run::Run;
use crate::variables::Variables;

impl History {
    /// Prepares a sync with `place`: a bucket's URL, or a folder's absolute path.
    pub(crate) fn syncer(&self, place: &str, variables: &Variables) -> Result<Syncer> {
        let refuse = |reason| Err(Error::invalid(format!("cannot sync with {place}: {reason}")));
        let bucket = Bucket::open(place, &variables.0)?;
        let url = bucket.url().to_owned();
        if self.bucket_url().is_some_and(|store| Path::new(store).starts_with(&url)) {
            return refuse("it holds the store");
        }
        let (peer, identity) = if url.contains("://") {
            let (store, prefix) = (bucket.object_store()?, bucket.prefix().to_string());
            (Peer::Bucket { store, prefix, url }, PathBuf::from(bucket.identity()))
        } else {
            let folder = real_path(Path::new(&url));
            if folder.starts_with(self.home.path()) {
                return refuse("it is part of STOWBOX_HOME");
            }
            (Peer::Folder(folder.clone()), folder)
        };
        let key = blake3::hash(identity.as_os_str().as_encoded_bytes()).to_hex();
        let state = self.workspace.sync_states()?.join(format!("{}.json", &key[..16]));
        Ok(Syncer::open(&self.workspace.folder(Root::Project), peer, &state)?)
    }
}

/// Syncs a run's project once with `SYNC/WORKSPACE/workspace`, and puts what is amiss in its record.
pub(crate) fn sync_setting(run: &Run) -> Result<()> {
    let Some(prefix) = &run.request.sync else { return Ok(()) };
    if run.request.dir.is_some() {
        warn(run, "the `sync` setting is not applied to a --dir, since a sync deletes files");
        return Ok(());
    }
    let place = format!("{}/{}/workspace", prefix.trim_end_matches('/'), run.workspace.name);
    let mut syncer = History::of(run)?.syncer(&place, &run.credentials.variables)?;
    syncer.leave_out(injection::in_place(run)?.paths(Root::Project));
    let report = match syncer.run(|_| {}) {
        // No retry mends these, and the checkpoints hold the work.
        Err(error @ (SyncError::Emptied { .. } | SyncError::Missing { .. })) => {
            warn(run, &format!("{error}. {}", error.hint().unwrap_or_default()));
            return Ok(());
        }
        other => other?,
    };
    for conflict in report.conflicts {
        let (path, copy) = (conflict.path.display(), conflict.copy.display());
        warn(run, &format!("{path} was also changed in {place}; the other version is {copy}"));
    }
    let skipped = report.skipped.iter().filter(|skipped| skipped.reason != SkipReason::Git);
    if let [first, rest @ ..] = &skipped.collect::<Vec<_>>()[..] {
        let others = if rest.is_empty() { "" } else { ", among others" };
        warn(run, &format!("not synced: {} ({}){others}", first.path.display(), first.reason));
    }
    Ok(())
}
