//! The sweep of one machine, where a free lock on an unfinished run means that its keeper died.

use std::fs;
use std::time::Duration;

use stowbox_files::remove_tree;
use stowbox_git::{HostGit, Mirrors};
use stowbox_model::duration::{after, until};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::notes::Notes;
use stowbox_model::process_kind::SWEEPER_ARGUMENT;
use stowbox_model::record::{EXIT_TIMED_OUT, Ending, Record, State};
use stowbox_model::variables::Variables;
use stowbox_sandbox::Channel;

use crate::placement::SweepMode;
use crate::placement::process::own_program;
use crate::placement::sweep::Sweep;
use crate::run::expiry::{delete_ended_e2b_sandboxes, delete_log, delete_old_keys};
use crate::run::handle::Run;
use crate::run::workspace::Workspace;
use crate::run::{finisher, history, images, setup};
use crate::state::database::{Database, Entry};
use crate::state::home::{Home, Lock};
use crate::state::trace::LEVEL_VARIABLE;

/// A healthy keeper notes its deadline at once. One that is this late is stopped or stuck.
const DEADLINE_MARGIN: Duration = Duration::from_secs(2);
const MIRROR_LIFETIME: Duration = Duration::from_secs(3 * 24 * 3600);

pub(super) fn sweep(
    home: &Home,
    variables: &Variables,
    mode: SweepMode,
    notes: Notes,
) -> Result<Sweep> {
    if mode == SweepMode::Requested {
        return sweep_all(home, variables, mode, notes);
    }
    if mode == SweepMode::Quick && !has_work(home, &Database::open(home)?)? {
        return Ok(Sweep::default());
    }
    match home.try_lock(Lock::BackgroundSweep)? {
        Some(_lock) => sweep_all(home, variables, mode, notes),
        None => Ok(Sweep::default()),
    }
}

fn sweep_all(home: &Home, variables: &Variables, mode: SweepMode, notes: Notes) -> Result<Sweep> {
    let database = Database::open(home)?;
    let mut sweep = Sweep::default();
    for entry in database.unfinished_runs()? {
        let finished = sweep.note(sweep_run(home, &entry, mode, notes));
        sweep.runs.extend(finished.flatten());
    }
    for name in database.expired_workspaces()? {
        let expired = Workspace::new(home, name.clone()).expire(home, &database);
        if sweep.note(expired) == Some(true) {
            sweep.expired_workspaces.push(name);
        }
    }
    sweep.note(delete_old_keys(&database));
    sweep.note(delete_ended_e2b_sandboxes(&database));
    sweep.note(history::reclaim(home, mode == SweepMode::Requested));
    sweep.note(setup::expire_caches(home));
    sweep.note(images::store(home).sweep().map_err(Error::from));
    for id in database.due_run_ids(State::Done)? {
        sweep.note(delete_log(home, &database, &id));
    }
    for entry in fs::read_dir(home.trash()).into_iter().flatten().flatten() {
        sweep.note(remove_tree(&entry.path()).map_err(Error::from));
    }
    let mirrors = Mirrors::new(home.mirrors()).sweep(&HostGit::new(&variables.0), MIRROR_LIFETIME);
    sweep.note(mirrors.map_err(Error::from));
    Ok(sweep)
}

pub(super) fn sweep_run(
    home: &Home,
    entry: &Entry,
    mode: SweepMode,
    notes: Notes,
) -> Result<Option<Record>> {
    let Entry { record, progress } = entry;
    let is_asked = mode == SweepMode::Requested;
    let is_due = progress.due_at.is_some_and(|time| is_asked || until(time).is_zero());
    if record.state == State::Queued || (record.state == State::Undelivered && !is_due) {
        return Ok(None);
    }
    let keeper = progress.keeper.as_ref().filter(|keeper| keeper.is_alive());
    let is_running = record.ending.is_none() && keeper.is_some();
    let is_overdue = is_running && until(after(record.deadline, DEADLINE_MARGIN)).is_zero();
    if is_overdue {
        // The list may be old by now, and the sandbox extended or finishing.
        let current = Database::open(home)?.entry(&record.id)?.record;
        if current.deadline != record.deadline || current.ending.is_some() {
            return Ok(None);
        }
        keeper.iter().try_for_each(|keeper| keeper.kill_and_wait()).cannot("end a stuck keeper")?;
    } else if is_running {
        return Ok(None);
    }

    let lock = match home.try_lock(Lock::Run(&record.id))? {
        Some(lock) => lock,
        None if is_asked => home.lock(Lock::Run(&record.id))?,
        None => return Ok(None),
    };
    let run = Run::load(home, &record.id, lock)?;
    if run.read(|now| now.progress.failed_deliveries > progress.failed_deliveries) {
        // Another finisher has run while this one waited for the lock.
        return Ok(Some(run.record()));
    }
    if is_overdue {
        run.update(|entry| entry.record.end(Ending::Deadline, Some(EXIT_TIMED_OUT)))?;
    }
    notes(&format!("Finishing {}", record.id));
    // The error goes to a log that knows nothing of this run's secrets.
    let masked = |error: Error| Error { message: run.trace.mask(&error.message), ..error };
    finisher::take_over(&run, notes).map(Some).map_err(masked)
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
        variables.0.retain(|name, _| {
            name == "PATH" || name == LEVEL_VARIABLE || Home::VARIABLES.contains(&name.as_str())
        });
        channel.send(&variables).cannot("start the sweeper")?;
        std::thread::spawn(move || sweeper.wait());
    }
    Ok(())
}
