//! Keepers as processes of this machine. A run belongs to the process that holds its lock.

pub(crate) mod process;
pub(crate) mod sweep;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, thread};

use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::notes::Notes;
use stowbox_model::process_kind::KEEPER_ARGUMENT;
use stowbox_model::protocol::Start;
use stowbox_model::record::Record;
use stowbox_model::variables::Variables;
use stowbox_sandbox::Channel;

use super::process::own_program;
use super::sweep::Sweep;
use super::{Feature, LogSource, Placement, Redelivery, Started, SweepMode};
use crate::config::settings::Settings;
use crate::run::finisher::{self, on_finish};
use crate::run::handle::Run;
use crate::state::database::{Database, Entry};
use crate::state::home::{Home, Lock};
use crate::state::log::{LogEntry, LogReader};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Local {
    home: Home,
    variables: Variables,
}

impl Local {
    pub(crate) fn new(home: Home, variables: Variables) -> Self {
        Self { home, variables }
    }
}

impl Placement for Local {
    fn home(&self) -> &Home {
        &self.home
    }

    fn require(&self, _: Feature) -> Result<()> {
        Ok(())
    }

    fn start(&self, start: Start) -> Result<Started> {
        let (channel, theirs) = Channel::pair().cannot("make a socket")?;
        let keeper = own_program(KEEPER_ARGUMENT, theirs).spawn().cannot("start the keeper")?;
        channel.send(&start).cannot("reach the keeper")?;
        Ok(Started { channel, keeper: Some(keeper) })
    }

    fn connect(&self, id: &RunId) -> io::Result<Channel> {
        Ok(OwnedFd::from(self.home.with_socket(id, UnixStream::connect)?).into())
    }

    fn is_held(&self, id: &RunId) -> Result<bool> {
        Ok(!self.home.is_free(Lock::Run(id))?)
    }

    // The lock would not tell, since a finisher may hold a dead keeper's.
    fn is_alive(&self, Entry { record, progress }: &Entry) -> bool {
        record.ending.is_none() && progress.keeper.as_ref().is_some_and(|keeper| keeper.is_alive())
    }

    fn free_workspace(&self, run: &Record, notes: Notes) -> Result<()> {
        finisher::finish_active_run(&self.home, &run.id, notes)
    }

    fn stop(&self, id: &RunId, notes: Notes) -> Result<Record> {
        let database = Database::open(&self.home)?;
        let keeper = database.entry(id)?.progress.keeper;
        while self.is_held(id)? {
            match (self.request_stop(id), &keeper) {
                (Ok(()), _) => {
                    drop(self.home.lock(Lock::Run(id))?);
                    // What is left for the keeper to do is `on_finish`, and its client's last output.
                    let has_hook = database.request(id)?.0.job.on_finish.is_some();
                    let timeout =
                        if has_hook { on_finish::TIME_LIMIT } else { Duration::from_secs(1) };
                    keeper.iter().for_each(|keeper| keeper.wait(timeout));
                    break;
                }
                (Err(error), Some(keeper)) if error.kind() == io::ErrorKind::WouldBlock => {
                    keeper.kill_and_wait().cannot("end a keeper that does not answer")?;
                }
                // Its keeper is not listening yet or is dying, or another finisher has the run.
                (Err(_), _) => thread::sleep(POLL_INTERVAL),
            }
        }
        let lock = self.home.lock(Lock::Run(id))?;
        match database.entry(id)?.record {
            record if record.state.is_live() => {
                finisher::take_over(&Run::load(&self.home, id, lock)?, notes)
            }
            record => Ok(record),
        }
    }

    fn deliver(&self, id: &RunId, retry: Redelivery, notes: Notes) -> Result<Record> {
        let mut run = Run::load(&self.home, id, self.home.lock(Lock::Run(id))?)?;
        (retry.update_credentials)(&mut run.credentials);
        run.amend(|entry| entry.progress.is_chosen = Some(retry.is_chosen));
        finisher::take_over(&run, notes)
    }

    fn sweep(&self, mode: SweepMode, _: Settings, notes: Notes) -> Result<Sweep> {
        sweep::sweep(&self.home, &self.variables, mode, notes)
    }

    fn sweep_run(&self, id: &RunId, notes: Notes) -> Result<()> {
        let entry = Database::open(&self.home)?.entry(id)?;
        sweep::sweep_run(&self.home, &entry, SweepMode::Quick, notes).map(drop)
    }

    fn open_log(&self, id: &RunId) -> Result<Box<dyn LogSource>> {
        Ok(Box::new(LogReader::new(self.home.log(id))))
    }
}

impl LogSource for LogReader {
    fn next_entry(&mut self) -> Result<Option<LogEntry>> {
        self.next()
    }

    fn poll_interval(&self) -> Duration {
        POLL_INTERVAL
    }
}
