//! Two-way sync on request.
//!
//! The workspace is locked for one round at a time. So sandboxes start and end while a watch goes
//! on, and no round sees a clone, a restore or a rewind that is half done.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use stowbox_files::sync::{Side, SyncReport, Syncer};
use stowbox_files::{Root, SkipReason};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;

use super::Workspaces;
use super::locked::{Intent, LockedWorkspace};
use crate::config::host_paths::WrittenFolder;

const MIN_INTERVAL: Duration = Duration::from_millis(500);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// A watch waits this many times as long as a round that found nothing took.
const INTERVAL_FACTOR: u32 = 20;

impl Workspaces<'_> {
    /// Syncs the project once with `target`: a host folder, `s3://BUCKET/PREFIX` or
    /// `gs://BUCKET/PREFIX`.
    ///
    /// With `upload_ignored`, what a host folder's git ignores reaches checkpoints and buckets too.
    pub fn sync(
        &self,
        name: &WorkspaceName,
        target: &str,
        upload_ignored: bool,
    ) -> Result<SyncReport> {
        self.check_target(target)?;
        let _written = WrittenFolder::at(&self.engine.home, &self.engine.cwd, target)?;
        let mut syncer = None;
        self.change(name, |locked| {
            locked.fill()?;
            locked.save(&format!("before the sync with {target}"))?;
            self.round(locked, target, upload_ignored, &mut syncer)
        })
    }

    /// Syncs again and again, and a last time once `stop` gets a message or loses its sender.
    /// `observe` gets each report that has news. An outage is waited out.
    pub fn watch(
        &self,
        name: &WorkspaceName,
        target: &str,
        upload_ignored: bool,
        stop: &Receiver<()>,
        mut observe: impl FnMut(&SyncReport) -> Result<()>,
    ) -> Result<()> {
        let first = self.sync(name, target, upload_ignored)?;
        let _written = WrittenFolder::at(&self.engine.home, &self.engine.cwd, target)?;
        observe(&first)?;
        let (mut syncer, mut skipped, mut is_waiting) = (None, first.skipped, false);
        let mut interval = MIN_INTERVAL;
        loop {
            let is_last = stop.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
            let mut locked = self.lock(name, Intent::Write)?.existing()?;
            let started = Instant::now();
            let result = self.round(&mut locked, target, upload_ignored, &mut syncer);
            interval = (started.elapsed() * INTERVAL_FACTOR).clamp(MIN_INTERVAL, MAX_INTERVAL);
            if locked.failed_as_sandbox_ended(&result)? {
                continue;
            }
            match result {
                Ok(report) => {
                    if changes_project(&report) {
                        locked.publish()?;
                    } else {
                        drop(locked);
                    }
                    if !report.carried.is_empty() || report.skipped != skipped {
                        interval = MIN_INTERVAL;
                        observe(&report)?;
                    }
                    (skipped, is_waiting) = (report.skipped, false);
                }
                Err(error) if error.kind == ErrorKind::Temporary && !is_last => {
                    if !std::mem::replace(&mut is_waiting, true) {
                        (self.warnings)(&format!("the sync waits: {error}"));
                    }
                }
                Err(error) => return Err(error),
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// A bucket is reached with the server's keys, and may be the one that holds every project.
    fn check_target(&self, target: &str) -> Result<()> {
        let engine = self.engine;
        engine.principal.check_may_write()?;
        if engine.principal.token().is_none() || !target.contains("://") {
            return engine.authorizer().check_host_path(Path::new(target));
        }
        let is_plain =
            target.split('/').all(|part| part != "..") && !target.contains(['%', '?', '#', '\\']);
        let own = engine.principal.project().unwrap_or_default();
        let is_under = |open: &String| {
            open.contains("://") && Path::new(target).starts_with(Path::new(open).join(own))
        };
        if is_plain && engine.server_settings.allow_buckets.iter().any(is_under) {
            return Ok(());
        }
        Err(Error::forbidden(format_args!("{target} would be reached with the server's keys"))
            .with_hint("`server.allow_buckets` lists the prefixes that callers may sync with. A project's token has PREFIX/PROJECT in each."))
    }

    fn round(
        &self,
        locked: &mut LockedWorkspace,
        target: &str,
        upload_ignored: bool,
        syncer: &mut Option<Syncer>,
    ) -> Result<SyncReport> {
        locked.check_is_here()?;
        locked.fill()?;
        if let Some(folder) = locked.host_folder(Root::Project)? {
            let message =
                format!("{} works in the host folder {}", locked.row.name, folder.display());
            return Err(Error::conflict(message)
                .with_hint("A sync would delete from it. Sync a fork: `stowbox fork WS NEW`."));
        }
        let syncer = match syncer {
            Some(syncer) => syncer,
            None => syncer
                .insert(locked.history.syncer(&self.absolute(target), &self.engine.variables)?),
        };
        let ignored_before = locked.history.ignored()?;
        let unsynced = || locked.history.unsynced(&self.absolute(target), upload_ignored);
        syncer.leave_out(unsynced()?.into_iter().chain(locked.injected()?.paths(Root::Project)));
        let ignored = locked.history.ignored()?;
        syncer.keep_conflicts_of(ignored.clone());
        let mut report = syncer.run(self.meter("syncing"))?;
        report.skipped.retain(|skipped| skipped.reason != SkipReason::Git);
        for conflict in report.conflicts.iter().filter(|it| ignored.contains(&it.path)) {
            let (path, copy) = (conflict.path.display(), conflict.copy.display());
            let side = if conflict.copy_from == Side::Project { "the workspace" } else { target };
            (self.warnings)(&format!("{copy} is only in {side}, since git ignores {path}"));
        }
        if changes_project(&report) {
            // The round may have carried an ignored file that was made after it began.
            unsynced()?;
            let ignored = locked.history.ignored()?;
            let conflicts = report.conflicts.iter().filter(|it| ignored.contains(&it.path));
            locked.history.add_ignored(conflicts.map(|conflict| conflict.copy.clone()))?;
            locked.note_change()?;
        }
        if changes_project(&report) || upload_ignored || ignored != ignored_before {
            locked.save(&format!("sync with {target}"))?;
        }
        Ok(report)
    }
}

fn changes_project(report: &SyncReport) -> bool {
    !report.conflicts.is_empty() || report.carried.iter().any(|carried| carried.to == Side::Project)
}
