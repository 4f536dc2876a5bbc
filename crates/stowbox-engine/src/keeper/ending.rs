//! How a keeper ends its own run: it ends the processes gracefully, and then calls the finisher.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use stowbox_model::error::Result;
use stowbox_model::record::{Ending, Record, signal_name};
use stowbox_sandbox::Exit;
use stowbox_util::lock;

use super::event::KeeperEvent;
use super::job_state::{EXIT_TERMINATED, GRACE};
use super::sandbox::RunningSandbox;
use super::shared::{Keeper, Phase};
use crate::run::finisher;

/// How often a wait checks for other events.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The state of the thread that starts the sandbox and runs its job.
struct JobThread<'a> {
    events: &'a Receiver<KeeperEvent>,
    has_ended: bool,
    /// How the job's process ended, if there was one.
    exit: Option<Exit>,
}

impl JobThread<'_> {
    fn update(&mut self, event: &KeeperEvent) {
        if let KeeperEvent::JobThreadEnded(end) = event {
            (self.has_ended, self.exit) = (true, end.as_ref().ok().and_then(|end| end.exit));
        }
    }
}

impl Keeper {
    /// Records why the run ends, ends its processes, and runs the finisher.
    pub(super) fn end(&self, cause: KeeperEvent, events: &Receiver<KeeperEvent>) -> Result<Record> {
        let running = match self.set_phase(Phase::Ending) {
            Phase::SettingUp(running) | Phase::Ready(running) => Some(running),
            Phase::Starting | Phase::Ending => None,
        };
        let mut job_thread = JobThread { events, has_ended: false, exit: None };
        job_thread.update(&cause);
        // The processes are ended even if the disk is too full for this.
        let noted = self.run.update(|entry| note_cause(&mut entry.record, cause));
        match &running {
            Some(running) => self.end_processes(running, &mut job_thread)?,
            None => self.abort_start(&mut job_thread)?,
        }
        drop(lock(&self.workspace_lock));
        lock(&self.log).close();

        if self.run.request.has_job() {
            let exit = job_thread.exit;
            self.run.amend(|entry| {
                entry.record.exit_code.get_or_insert(exit.map_or(EXIT_TERMINATED, Exit::code));
                entry.record.signal = exit.and_then(signal_name);
            });
        }
        running.inspect(|running| running.close(&self.run));
        noted?;
        finisher::finish(&self.run, &|note| self.client.note(note))
    }

    /// Sends TERM, and KILL after the grace or a second Ctrl-C.
    fn end_processes(&self, running: &RunningSandbox, job_thread: &mut JobThread) -> Result<()> {
        self.run.effect("terminate", || running.sandbox.terminate());
        let grace_ends = Instant::now() + GRACE;
        while !running.sandbox.wait(Some(POLL_INTERVAL)) && Instant::now() < grace_ends {
            for event in job_thread.events.try_iter() {
                job_thread.update(&event);
                if matches!(event, KeeperEvent::SkipGrace) {
                    running.sandbox.kill();
                }
            }
        }
        running.sandbox.kill();

        let wait_ends = Instant::now() + GRACE;
        while !job_thread.has_ended {
            let left = wait_ends.saturating_duration_since(Instant::now());
            match job_thread.events.recv_timeout(left) {
                Ok(event) => job_thread.update(&event),
                // The job thread is blocked on a stalled client or an install. Do not wait for it.
                Err(_) => return self.run.kill_host_children(),
            }
        }
        Ok(())
    }

    /// Kills whatever the job thread waits for, such as a clone, until the thread returns.
    fn abort_start(&self, job_thread: &mut JobThread) -> Result<()> {
        while !job_thread.has_ended {
            self.run.kill_host_children()?;
            finisher::kill_guests(&self.run)?;
            let received = job_thread.events.recv_timeout(POLL_INTERVAL);
            received.iter().for_each(|event| job_thread.update(event));
        }
        Ok(())
    }
}

fn note_cause(record: &mut Record, cause: KeeperEvent) {
    match cause {
        KeeperEvent::End(ending, exit_code) => record.end(ending, exit_code),
        KeeperEvent::JobThreadEnded(Ok(end)) => {
            record.end(end.ending, end.exit_code);
            record.error = end.error;
        }
        KeeperEvent::JobThreadEnded(Err(error)) => {
            record.end(Ending::StartFailed, Some(error.kind.start_failure_code()));
            record.error = Some(error);
        }
        KeeperEvent::SkipGrace | KeeperEvent::DeadlineChanged => {}
    }
}
