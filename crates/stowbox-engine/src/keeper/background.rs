//! The threads that run beside the job: checkpoints, uploads, syncs and the resource monitor.
//!
//! Each has its own thread, so a slow bucket never delays a checkpoint. A round that fails is
//! repeated in the next, and last of all by the finisher, which reports it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use stowbox_model::error::Result;
use stowbox_model::record::Ending;
use stowbox_sandbox::release_free_memory;
use stowbox_util::lock;

use super::event::KeeperEvent;
use super::sandbox::checkpoints::Checkpoints;
use super::sandbox::monitor::{EXIT_KILLED, SHORTEST_PAUSE, Violation};
use super::shared::Keeper;
use crate::run::history;
use crate::state::trace::OrWarn;

/// A run that is over sooner than this has only its finisher's checkpoint.
const FIRST_DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Starts the threads, once the sandbox is running. It must return at once.
pub(super) fn start(keeper: &Arc<Keeper>) {
    keeper.spawn(|keeper| {
        repeat(&keeper, |checkpoints, is_first| {
            checkpoints.take_due(&keeper.run, if is_first { "start of run" } else { "during run" })
        });
    });
    if keeper.run.request.sandbox.store.is_some() {
        keeper.spawn(|keeper| upload_as_needed(&keeper));
    }
    if keeper.run.request.sandbox.sync.is_some() {
        keeper.spawn(|keeper| {
            repeat(&keeper, |checkpoints, _| match checkpoints.pause_sync() {
                // Synced files would be counted as the step's changes.
                _ if keeper.run.read(|entry| entry.progress.is_step_alone) => Ok(()),
                may_sync if *may_sync => history::sync_setting(&keeper.run),
                _ => Ok(()),
            });
        });
    }
    start_monitor(keeper);
}

/// Caps the log and starts the monitor's two threads.
fn start_monitor(keeper: &Arc<Keeper>) {
    let Ok(monitor) = keeper.running().map(|running| Arc::clone(&running.monitor)) else { return };
    lock(&keeper.log).set_limit(monitor.limits.max_log.0);
    keeper.spawn(move |keeper| {
        // A run that is over by then pays nothing for the monitor.
        if !monitor.pause(SHORTEST_PAUSE) {
            return;
        }
        // This fails only for a sandbox that has ended.
        let Ok(reader) = keeper.running().and_then(|running| Ok(running.sandbox.stats_reader()?))
        else {
            return;
        };
        let end_run = |error| {
            monitor.note_ending(&keeper.run, error);
            keeper.notify(KeeperEvent::End(Ending::Limit, Some(EXIT_KILLED)));
        };
        thread::scope(|scope| {
            scope.spawn(|| monitor.watch_disk().map(end_run));
            match monitor.watch_processes(&keeper.run, reader) {
                Some(Violation::Growing(error)) => {
                    let Ok(running) = keeper.running() else { return };
                    monitor.note_ending(&keeper.run, error.clone());
                    running.sandbox.kill();
                    end_run(error);
                }
                Some(Violation::Idle(error)) => end_run(error),
                None => {}
            }
        });
    });
}

/// Runs `round` soon after the start, and then at each interval, until the sandbox ends.
fn repeat(keeper: &Keeper, round: impl Fn(&Checkpoints, bool) -> Result<()>) {
    for count in 0u64.. {
        thread::sleep(if count == 0 { FIRST_DELAY } else { INTERVAL });
        let Ok(running) = keeper.running() else { return };
        round(&running.checkpoints, count == 0).or_warn("checkpoint or sync the workspace");
        release_free_memory();
    }
}

fn upload_as_needed(keeper: &Keeper) {
    let mut retry_after = None;
    while let Ok(running) = keeper.running() {
        match retry_after {
            Some(wait) => thread::sleep(wait),
            None => running.checkpoints.wait_for_upload_request(),
        }
        let uploaded = keeper.running().and_then(|_| {
            keeper.run.step("upload", || history::upload(&keeper.run, &|_| {}))?;
            // The record may now say that another machine came first.
            keeper.run.update(|_| {})
        });
        let longer = retry_after.map_or(FIRST_RETRY, |wait| LONGEST_RETRY.min(wait * 2));
        retry_after = uploaded.is_err().then_some(longer);
        release_free_memory();
    }
}
