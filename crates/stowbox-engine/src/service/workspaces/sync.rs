//! Two-way sync on request.
//!
//! The workspace is held for one round at a time. So sandboxes start and end while a watch goes on,
//! and no round sees a clone, a restore or a rewind that is half done.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use stowbox_files::sync::{Side, SyncReport, Syncer};
use stowbox_files::{Root, SkipReason};

use super::Workspaces;
use super::held::{Held, Need};
use crate::config::host_paths::WrittenFolder;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::WorkspaceName;

const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A watch rests this many times as long as a round that found nothing took.
const REST_FACTOR: u32 = 20;

impl Workspaces<'_> {
    /// Syncs the project once with `place`: a host folder, `s3://BUCKET/PREFIX` or `gs://BUCKET/PREFIX`.
    ///
    /// With `upload_ignored`, what a host folder's git ignores reaches checkpoints and buckets too.
    pub fn sync(
        &self,
        name: &WorkspaceName,
        place: &str,
        upload_ignored: bool,
    ) -> Result<SyncReport> {
        self.check_place(place)?;
        let _written = WrittenFolder::at(&self.engine.home, &self.engine.cwd, place)?;
        let mut syncer = None;
        self.change(name, |held| {
            held.fill()?;
            held.present(&format!("before the sync with {place}"))?;
            self.round(held, place, upload_ignored, &mut syncer)
        })
    }

    /// Syncs again and again, and a last time once `stop` gets a message or loses its sender.
    /// `observe` gets each report that has news. An outage is waited out.
    pub fn watch(
        &self,
        name: &WorkspaceName,
        place: &str,
        upload_ignored: bool,
        stop: &Receiver<()>,
        mut observe: impl FnMut(&SyncReport) -> Result<()>,
    ) -> Result<()> {
        let first = self.sync(name, place, upload_ignored)?;
        let _written = WrittenFolder::at(&self.engine.home, &self.engine.cwd, place)?;
        observe(&first)?;
        let (mut syncer, mut skipped, mut is_waiting) = (None, first.skipped, false);
        let mut rest = SHORTEST_REST;
        loop {
            let is_last = stop.recv_timeout(rest) != Err(RecvTimeoutError::Timeout);
            let mut held = self.hold(name, Need::Settled)?.existing()?;
            let started = Instant::now();
            let result = self.round(&mut held, place, upload_ignored, &mut syncer);
            rest = (started.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
            if held.lost_its_sandbox(&result)? {
                continue;
            }
            match result {
                Ok(report) => {
                    if changes_project(&report) {
                        held.publish()?;
                    } else {
                        drop(held);
                    }
                    if !report.carried.is_empty() || report.skipped != skipped {
                        rest = SHORTEST_REST;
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
    fn check_place(&self, place: &str) -> Result<()> {
        let engine = self.engine;
        engine.principal.check_may_write()?;
        if engine.principal.token().is_none() || !place.contains("://") {
            return engine.authorizer().check_host_path(Path::new(place));
        }
        let is_plain =
            place.split('/').all(|part| part != "..") && !place.contains(['%', '?', '#', '\\']);
        let own = engine.principal.project().unwrap_or_default();
        let is_under = |open: &String| {
            open.contains("://") && Path::new(place).starts_with(Path::new(open).join(own))
        };
        if is_plain && engine.server_settings.allow_buckets.iter().any(is_under) {
            return Ok(());
        }
        Err(Error::forbidden(format_args!("{place} would be reached with the server's keys"))
            .with_hint("`server.allow_buckets` lists the prefixes that callers may sync with. A project's token has PREFIX/PROJECT in each."))
    }

    fn round(
        &self,
        held: &mut Held,
        place: &str,
        upload_ignored: bool,
        syncer: &mut Option<Syncer>,
    ) -> Result<SyncReport> {
        held.check_is_here()?;
        held.fill()?;
        if let Some(folder) = held.host_folder(Root::Project)? {
            let message =
                format!("{} works in the host folder {}", held.row.name, folder.display());
            return Err(Error::new(ErrorKind::Conflict, message)
                .with_hint("A sync would delete from it. Sync a fork: `stowbox fork WS NEW`."));
        }
        let syncer = match syncer {
            Some(syncer) => syncer,
            None => {
                syncer.insert(held.history.syncer(&self.absolute(place), &self.engine.variables)?)
            }
        };
        let ignored_before = held.history.ignored()?;
        let unsynced = || held.history.unsynced(&self.absolute(place), upload_ignored);
        syncer.leave_out(unsynced()?.into_iter().chain(held.injected()?.paths(Root::Project)));
        let ignored = held.history.ignored()?;
        syncer.keep_conflicts_of(ignored.clone());
        let mut report = syncer.run(self.meter("syncing"))?;
        report.skipped.retain(|skipped| skipped.reason != SkipReason::Git);
        for conflict in report.conflicts.iter().filter(|it| ignored.contains(&it.path)) {
            let (path, copy) = (conflict.path.display(), conflict.copy.display());
            let side = if conflict.copy_from == Side::Project { "the workspace" } else { place };
            (self.warnings)(&format!("{copy} is only in {side}, since git ignores {path}"));
        }
        if changes_project(&report) {
            // The round may have carried an ignored file that was made after it began.
            unsynced()?;
            let ignored = held.history.ignored()?;
            let conflicts = report.conflicts.iter().filter(|it| ignored.contains(&it.path));
            held.history.add_ignored(conflicts.map(|conflict| conflict.copy.clone()))?;
            held.note_change()?;
        }
        if changes_project(&report) || upload_ignored || ignored != ignored_before {
            held.present(&format!("sync with {place}"))?;
        }
        Ok(report)
    }
}

fn changes_project(report: &SyncReport) -> bool {
    !report.conflicts.is_empty() || report.carried.iter().any(|carried| carried.to == Side::Project)
}
