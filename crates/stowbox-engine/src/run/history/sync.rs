//! Two-way sync of a workspace's project with a host folder or a bucket prefix.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stowbox_files::sync::{ConditionalConnector, Peer, SyncError, Syncer};
use stowbox_files::{Root, SkipReason, git_credentials};
use stowbox_model::error::{Error, Result};
use stowbox_model::paths::real_path;
use stowbox_model::variables::Variables;
use stowbox_snapshot::Bucket;

use super::store::History;
use crate::config::host_paths::WrittenFolder;
use crate::run::handle::Run;
use crate::run::{injection, set_aside};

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
            let store = bucket.object_store_with(ConditionalConnector)?;
            let prefix = bucket.prefix().to_string();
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

    /// Returns the paths that the next round of a sync with `place` must not carry.
    ///
    /// What a host folder ignores does come in from it, and is noted first, so that it goes no further.
    pub(crate) fn unsynced(&self, place: &str, upload_ignored: bool) -> Result<BTreeSet<PathBuf>> {
        self.set_upload_ignored(upload_ignored)?;
        let host_folder = Some(Path::new(place)).filter(|it| !place.contains("://") && it.is_dir());
        let mut paths = BTreeSet::new();
        match host_folder {
            Some(_) if upload_ignored => {}
            Some(folder) => self.note_ignored_in_synced(folder)?,
            None => paths = self.refresh_ignored().and_then(|()| self.ignored())?,
        }
        for side in host_folder.into_iter().chain([&*self.workspace.folder(Root::Project)]) {
            let found = git_credentials::find(side, &[".git".into()].into())?;
            paths.extend(found.files.into_keys());
        }
        Ok(paths)
    }
}

/// Syncs a run's project once with `SYNC/WORKSPACE/workspace`, and records any problem as a warning.
pub(crate) fn sync_setting(run: &Run) -> Result<()> {
    let Some(prefix) = &run.request.sandbox.sync else { return Ok(()) };
    if run.request.sandbox.dir.is_some() {
        run.warn("the `sync` setting is not applied to a --dir, since a sync deletes files");
        return Ok(());
    }
    // Files that are set aside for the check would count as deleted.
    if set_aside::is_in_effect(run) {
        return Ok(());
    }
    let place = format!("{}/{}/workspace", prefix.trim_end_matches('/'), run.workspace.name);
    let _written = WrittenFolder::at(&run.home, &run.credentials.cwd, &place)?;
    let history = History::of(run)?;
    let mut syncer = history.syncer(&place, &run.credentials.variables)?;
    let mut left_out = history.unsynced(&place, run.request.sandbox.upload_ignored)?;
    // A folder that the setting names is treated as a bucket.
    left_out.extend(history.ignored()?);
    left_out.extend(injection::current(run)?.paths(Root::Project));
    syncer.leave_out(left_out);
    let report = match syncer.run(|_| {}) {
        // A retry cannot fix these, and the checkpoints hold the work.
        Err(error @ (SyncError::Emptied { .. } | SyncError::Missing { .. })) => {
            run.warn(format_args!("{error}. {}", error.hint().unwrap_or_default()));
            return Ok(());
        }
        other => other?,
    };
    for conflict in report.conflicts {
        let (path, copy) = (conflict.path.display(), conflict.copy.display());
        run.warn(format_args!("{path} was also changed in {place}; the other version is {copy}"));
    }
    let skipped = report.skipped.iter().filter(|skipped| skipped.reason != SkipReason::Git);
    if let [first, rest @ ..] = &skipped.collect::<Vec<_>>()[..] {
        let others = if rest.is_empty() { "" } else { ", among others" };
        run.warn(format_args!("not synced: {} ({}){others}", first.path.display(), first.reason));
    }
    Ok(())
}
