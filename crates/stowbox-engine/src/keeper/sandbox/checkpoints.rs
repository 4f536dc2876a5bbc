//! The checkpoints of a running sandbox, and the locks that order them with syncs and rewinds.

use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use stowbox_files::Root;
use stowbox_model::error::Result;
use stowbox_snapshot::{Checkpoint, Note, Watcher};
use stowbox_util::lock;

use crate::keeper::event::ending_error;
use crate::run::handle::Run;
use crate::run::history;

pub(crate) struct Checkpoints {
    /// The checkpoint lock, held to save or rewrite the folders. Empty once the run is ending.
    watcher: Mutex<Option<Watcher>>,
    /// Held during a sync, and taken before `watcher`. False once the run is ending.
    may_sync: Mutex<bool>,
    is_upload_due: Mutex<bool>,
    upload_due: Condvar,
}

impl Checkpoints {
    /// Does no I/O. `processes` is the sandbox's `/proc`.
    pub(crate) fn new(processes: PathBuf) -> Self {
        let mounts = Root::ALL.map(|root| (history::stored_as(root), root.mount_point().into()));
        let watcher = Watcher::with_processes(processes, mounts.into());
        Self {
            watcher: Mutex::new(Some(watcher)),
            may_sync: Mutex::new(true),
            is_upload_due: Mutex::new(false),
            upload_due: Condvar::new(),
        }
    }

    pub(crate) fn take(&self, run: &Run, note: Note, only_if_changed: bool) -> Result<Checkpoint> {
        self.under_lock(run, |watcher| {
            history::checkpoint(run, note, only_if_changed, Some(watcher))
        })
    }

    /// Waits for a sync that is under way, and starts none while the guard lives.
    pub(crate) fn pause_sync(&self) -> MutexGuard<'_, bool> {
        lock(&self.may_sync)
    }

    /// Waits for a checkpoint or a sync that is under way, and starts no more.
    pub(crate) fn close(&self) {
        *lock(&self.may_sync) = false;
        lock(&self.watcher).take();
        // The uploader wakes, and finds that the run is ending.
        self.request_upload();
    }

    /// Runs `work` under the checkpoint lock. The workspace is then kept, even if no file changed.
    pub(crate) fn under_lock<T>(
        &self,
        run: &Run,
        work: impl FnOnce(&mut Watcher) -> Result<T>,
    ) -> Result<T> {
        let mut watcher = lock(&self.watcher);
        let watcher = watcher.as_mut().ok_or_else(|| ending_error(run))?;
        if run.read(|entry| entry.progress.made_workspace) {
            run.update(|entry| entry.progress.made_workspace = false)?;
        }
        let result = work(watcher)?;
        self.request_upload();
        run.update(|_| {}).map(|()| result)
    }

    /// Takes a checkpoint if anything has changed.
    pub(crate) fn take_due(&self, run: &Run, message: &str) -> Result<()> {
        let mut watcher = lock(&self.watcher);
        let Some(watcher) = watcher.as_mut().filter(|watcher| !watcher.is_quiet()) else {
            return Ok(());
        };
        let is_unnamed = run.request.sandbox.workspace.is_none();
        let is_first = run.read(|entry| entry.record.checkpoint.is_none());
        if is_unnamed && is_first && !run.request.has_git() && run.workspace.is_untouched(None) {
            return Ok(());
        }
        let message = format!("{message} {}", run.id);
        history::checkpoint(run, message.as_str().into(), true, Some(watcher))?;
        // A fresh clone may yet turn out untouched, and then need never leave the machine.
        if !(is_unnamed && is_first && run.request.has_git()) {
            self.request_upload();
        }
        run.update(|_| {})
    }

    pub(super) fn request_upload(&self) {
        *lock(&self.is_upload_due) = true;
        self.upload_due.notify_one();
    }

    pub(crate) fn wait_for_upload_request(&self) {
        let woken = self.upload_due.wait_while(lock(&self.is_upload_due), |is_due| !*is_due);
        *woken.unwrap_or_else(PoisonError::into_inner) = false;
    }
}
