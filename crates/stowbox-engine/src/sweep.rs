//! The sweeper: finishes what dead keepers left, retries deliveries, and deletes what has expired.

use std::fs;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_files::remove_tree;
use stowbox_git::{HostGit, Mirrors};
use stowbox_sandbox::Channel;

use crate::duration::{after, until};
use crate::error::{Attempt, Error, Result};
use crate::finisher::{self, Notes};
use crate::history;
use crate::home::{Home, Lock, unless_missing};
use crate::names::{RunId, WorkspaceName};
use crate::operations::own_program;
use crate::record::{EXIT_TIMED_OUT, Ending, Record, State};
use crate::run::Run;
use crate::state::{Database, Entry};
use crate::variables::Variables;
use crate::workspace::Workspace;
use crate::{Engine, SWEEPER_ARGUMENT, cluster, images, setup};

/// A healthy keeper notes its deadline at once. One that is this late is stopped or stuck.
const DEADLINE_MARGIN: Duration = Duration::from_secs(2);
const MIRROR_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

/// What a sweep did.
#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Sweep {
    /// The runs that it finished or tried to deliver, as they are now.
    pub runs: Vec<Record>,
    /// The workspaces that it deleted.
    pub expired_workspaces: Vec<WorkspaceName>,
    /// What it could not do. One failure does not stop the rest.
    pub errors: Vec<Error>,
}

impl Sweep {
    pub(crate) fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    /// Someone is waiting: retry now, and wait for finishers that are at work.
    Asked,
    Background,
}

impl Engine {
    /// Sweeps once, and returns when every finisher that is owed has ended.
    pub fn sweep(&self, notes: Notes) -> Result<Sweep> {
        self.check_may_write()?;
        self.check_project(None)?;
        match self.home.cluster() {
            Some(cluster) => cluster::sweep(self, cluster, true),
            None => self.sweep_on(Occasion::Asked, notes),
        }
    }

    /// Does what is due and what nobody else is doing. With `is_thorough` false, it first looks
    /// cheaply for any such thing, and so can be called every second.
    pub fn sweep_in_background(&self, is_thorough: bool) -> Result<Sweep> {
        if let Some(cluster) = self.home.cluster() {
            return cluster::sweep(self, cluster, is_thorough);
        }
        if !is_thorough && !has_work(&self.home, &self.database()?)? {
            return Ok(Sweep::default());
        }
        match self.home.try_lock(Lock::BackgroundSweep)? {
            Some(_lock) => self.sweep_on(Occasion::Background, &|_| {}),
            None => Ok(Sweep::default()),
        }
    }

    fn sweep_on(&self, occasion: Occasion, notes: Notes) -> Result<Sweep> {
        let database = self.database()?;
        let mut sweep = Sweep::default();
        for entry in database.unfinished_runs()? {
            let finished = sweep.note(self.sweep_run(&entry, occasion, notes));
            sweep.runs.extend(finished.flatten());
        }
        for name in database.expired_workspaces()? {
            let expired = Workspace::new(&self.home, name.clone()).expire(&self.home, &database);
            if sweep.note(expired) == Some(true) {
                sweep.expired_workspaces.push(name);
            }
        }
        sweep.note(self.forget_old_keys());
        sweep.note(self.forget_ended_leases(&database));
        sweep.note(history::reclaim(&self.home, occasion == Occasion::Asked));
        sweep.note(setup::expire_caches(&self.home));
        sweep.note(images::store(&self.home).sweep().map_err(Error::from));
        for id in database.due_run_ids(State::Done)? {
            sweep.note(delete_log(&self.home, &database, &id));
        }
        for entry in fs::read_dir(self.home.trash()).into_iter().flatten().flatten() {
            sweep.note(remove_tree(&entry.path()).map_err(Error::from));
        }
        let mirrors = Mirrors::new(self.home.mirrors())
            .sweep(&HostGit::new(&self.variables.0), MIRROR_LIFETIME);
        sweep.note(mirrors.map_err(Error::from));
        Ok(sweep)
    }

    /// Finishes one run, if its keeper is dead or stuck.
    pub(crate) fn sweep_one(&self, id: &RunId, notes: Notes) -> Result<()> {
        if let Some(cluster) = self.home.cluster() {
            return cluster::look(self, cluster, id).map(drop);
        }
        self.sweep_run(&self.database()?.entry(id)?, Occasion::Background, notes).map(drop)
    }

    fn sweep_run(&self, entry: &Entry, occasion: Occasion, notes: Notes) -> Result<Option<Record>> {
        let Entry { record, progress } = entry;
        let is_asked = occasion == Occasion::Asked;
        let is_due = progress.due_at.is_some_and(|time| is_asked || until(time).is_zero());
        if record.state == State::Queued || (record.state == State::Undelivered && !is_due) {
            return Ok(None);
        }
        let keeper = progress.keeper.as_ref().filter(|keeper| keeper.is_alive());
        let is_at_work = record.ending.is_none() && keeper.is_some();
        let is_overdue = is_at_work && until(after(record.deadline, DEADLINE_MARGIN)).is_zero();
        if is_overdue {
            // The list may be old by now, and the sandbox extended or finishing.
            let current = self.database()?.entry(&record.id)?.record;
            if current.deadline != record.deadline || current.ending.is_some() {
                return Ok(None);
            }
            keeper
                .iter()
                .try_for_each(|keeper| keeper.kill_and_wait())
                .cannot("end a stuck keeper")?;
        } else if is_at_work {
            return Ok(None);
        }

        let lock = match self.home.try_lock(Lock::Run(&record.id))? {
            Some(lock) => lock,
            None if is_asked => self.home.lock(Lock::Run(&record.id))?,
            None => return Ok(None),
        };
        let run = Run::load(&self.home, &record.id, lock)?;
        if run.read(|now| now.progress.failed_deliveries > progress.failed_deliveries) {
            // Another finisher has had its turn while this one waited for the lock.
            return Ok(Some(run.record()));
        }
        if is_overdue {
            run.update(|entry| entry.record.end(Ending::Deadline, Some(EXIT_TIMED_OUT)))?;
        }
        notes(&format!("Finishing {}", record.id));
        finisher::take_over(&run, notes).map(Some)
    }
}

pub(crate) fn delete_log(home: &Home, database: &Database, id: &RunId) -> Result<()> {
    unless_missing(fs::remove_file(home.log(id))).cannot(format_args!("delete the log of {id}"))?;
    database.delete_log(id)?;
    let mut entry = database.entry(id)?;
    entry.progress.due_at = None;
    database.update_run(&entry)
}

fn has_work(home: &Home, database: &Database) -> Result<bool> {
    for id in database.live_run_ids()? {
        if home.is_free(Lock::Run(&id))? {
            return Ok(true);
        }
    }
    Ok(database.has_anything_due()? || history::has_removal_due(home))
}

/// Starts a sweeper in the background, if there is work for one.
pub(crate) fn start_if_needed(run: &Run) -> Result<()> {
    let home = &run.home;
    let has_work = run.with_database(|database| has_work(home, database))?;
    if has_work && home.is_free(Lock::BackgroundSweep)? {
        let (channel, theirs) = Channel::pair().cannot("make a socket")?;
        let mut sweeper =
            own_program(SWEEPER_ARGUMENT, theirs).spawn().cannot("start the sweeper")?;
        // It works with each run's own credentials, never with this one's.
        let mut variables = run.credentials.variables.clone();
        variables.0.retain(|name, _| name == "PATH" || Home::VARIABLES.contains(&name.as_str()));
        channel.send(&variables).cannot("start the sweeper")?;
        std::thread::spawn(move || sweeper.wait());
    }
    Ok(())
}

/// Runs the process that [`start_if_needed`] started. What it cannot do stays on record.
pub(crate) fn sweeper_main() -> Result<()> {
    let variables: Variables = Channel::from_stdin()
        .and_then(|channel| channel.receive())
        .cannot("read the sweeper's settings")?;
    Engine::open(variables, "/".into())?.sweep_in_background(true).map(drop)
}
