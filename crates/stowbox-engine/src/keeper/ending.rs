//! How a keeper ends its own run: the first step of the finisher, done gently.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use stowbox_sandbox::Exit;
use stowbox_util::lock;

use super::phase::Phase;
use super::start::Live;
use super::{EXIT_TERMINATED, GRACE, Happening, Keeper};
use crate::model::error::Result;
use crate::model::record::{Ending, Record, signal_name};
use crate::run::finisher;

/// How often a wait for something else looks up.
const STEP: Duration = Duration::from_millis(20);

/// What is known of the thread that starts the sandbox and runs its job.
#[derive(Clone, Copy, PartialEq)]
enum Worker {
    AtWork,
    /// With how the job's process ended, if there was one.
    Ended(Option<Exit>),
}

impl Worker {
    fn hear(&mut self, happening: &Happening) {
        if let Happening::WorkerEnded(end) = happening {
            *self = Self::Ended(end.as_ref().ok().and_then(|end| end.exit));
        }
    }
}

impl Keeper {
    /// Notes why the run ends, ends its processes, and runs the finisher.
    pub(super) fn end(&self, cause: Happening, happenings: &Receiver<Happening>) -> Result<Record> {
        let live = match self.set_phase(Phase::Ending) {
            Phase::SettingUp(live) | Phase::Running(live) => Some(live),
            Phase::Starting | Phase::Ending => None,
        };
        let mut worker = Worker::AtWork;
        worker.hear(&cause);
        // The processes are ended even if the disk is too full for this.
        let noted = self.run.update(|entry| note_cause(&mut entry.record, cause));
        match &live {
            Some(live) => self.end_processes(live, happenings, &mut worker)?,
            None => self.abort_start(happenings, &mut worker)?,
        }
        drop(lock(&self.outside_work));
        lock(&self.log).close();

        if self.run.request.has_job() {
            let exit = if let Worker::Ended(exit) = worker { exit } else { None };
            self.run.amend(|entry| {
                entry.record.exit_code.get_or_insert(exit.map_or(EXIT_TERMINATED, Exit::code));
                entry.record.signal = exit.and_then(signal_name);
            });
        }
        live.inspect(|live| live.close(self));
        noted?;
        finisher::finish(&self.run, &|note| self.client.note(note))
    }

    /// Sends TERM, and KILL after the grace or a second Ctrl-C.
    fn end_processes(
        &self,
        live: &Live,
        happenings: &Receiver<Happening>,
        worker: &mut Worker,
    ) -> Result<()> {
        self.run.effect("terminate", || live.sandbox.terminate());
        let grace_ends = Instant::now() + GRACE;
        while !live.sandbox.wait(Some(STEP)) && Instant::now() < grace_ends {
            for happening in happenings.try_iter() {
                worker.hear(&happening);
                if matches!(happening, Happening::Hurry) {
                    live.sandbox.kill();
                }
            }
        }
        live.sandbox.kill();

        let patience_ends = Instant::now() + GRACE;
        while *worker == Worker::AtWork {
            match happenings.recv_timeout(patience_ends.saturating_duration_since(Instant::now())) {
                Ok(happening) => worker.hear(&happening),
                // A stalled client holds it up, which is not waited for, or an install does.
                Err(_) => return self.run.kill_host_children(),
            }
        }
        Ok(())
    }

    /// Cuts short whatever the worker waits for, such as a clone, until it gives up.
    fn abort_start(&self, happenings: &Receiver<Happening>, worker: &mut Worker) -> Result<()> {
        while *worker == Worker::AtWork {
            self.run.kill_host_children()?;
            finisher::fence(&self.run)?;
            happenings.recv_timeout(STEP).iter().for_each(|happening| worker.hear(happening));
        }
        Ok(())
    }
}

fn note_cause(record: &mut Record, cause: Happening) {
    match cause {
        Happening::End(ending, exit_code) => record.end(ending, exit_code),
        Happening::WorkerEnded(Ok(end)) => {
            record.end(end.ending, end.exit_code);
            record.error = end.error;
        }
        Happening::WorkerEnded(Err(error)) => {
            record.end(Ending::StartFailed, Some(error.kind.start_failure_code()));
            record.error = Some(error);
        }
        Happening::Hurry => {}
    }
}
