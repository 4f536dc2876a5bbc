//! Runs the user's `on_finish` command on the host.
//!
//! It runs when the run's state is committed and its lock is free, so it may use stowbox on that run.

use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::record::{Record, State};

use crate::config::request_paths;
use crate::run::handle::Run;
use crate::state::database::Entry;
use crate::state::home::{Lock, read_at_most};

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(60);
const NOT_ENDED: &str = "on_finish has not ended: it is still running, or a crash cut it off";
const STARTED_IN_ROOT: &str = " (it started in /, as it does when a sandbox could write in its \
    usual folder; name a script by its absolute path)";

/// Returns the command, if a run has just become `done`, or `undelivered` for the first time.
fn due<'a>(run: &'a Run, entry: &Entry) -> Option<&'a String> {
    // An attempt's first time is only the wait to be chosen.
    let first_failure = 1 + u32::from(run.request.internal.lineage.is_attempt);
    let should_notify =
        entry.record.state == State::Done || entry.progress.failed_deliveries == first_failure;
    run.request.job.on_finish.as_ref().filter(|_| should_notify)
}

/// Adds a warning to the commit that makes the command due. Only a crash leaves it there.
pub(super) fn note_if_due(run: &Run, entry: &mut Entry) {
    if due(run, entry).is_some() {
        entry.record.warn(NOT_ENDED);
    }
}

/// Runs the command if it is due, and returns the run's record.
pub(super) fn notify(run: &Run) -> Result<Record> {
    let Some(command) = run.read(|entry| due(run, entry)) else { return Ok(run.record()) };
    let mut record = run.record();
    record.warnings.retain(|warning| warning != NOT_ENDED);
    let outcome = run.effect("on-finish", || run_command(run, command, &record));
    let run = match Run::load(&run.home, &run.id, run.home.lock(Lock::Run(&run.id))?) {
        // The command may have removed the run.
        Err(error) if error.kind == ErrorKind::NotFound => return Ok(record),
        run => run?,
    };
    run.update(|entry| {
        entry.record.warnings.retain(|warning| warning != NOT_ENDED);
        if let Err(error) = outcome {
            entry.record.warn(format_args!("on_finish failed: {error}"));
        }
    })?;
    Ok(run.record())
}

fn run_command(run: &Run, command: &str, record: &Record) -> Result<()> {
    let cwd = &run.credentials.cwd;
    request_paths::check_on_finish(&run.request, &run.home, cwd, &run.credentials.variables)?;
    let folder = request_paths::on_finish_start(&run.request, &run.home, cwd);
    let start = || -> std::io::Result<_> {
        // With files for its streams, neither side can block the other.
        let (mut input, errors) =
            (tempfile::tempfile_in(run.home.path())?, tempfile::tempfile_in(run.home.path())?);
        writeln!(input, "{}", serde_json::to_string(record)?)?;
        input.rewind()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]).current_dir(folder);
        shell.env_clear().envs(&run.credentials.variables.0).process_group(0);
        Ok((shell.stdin(input).stdout(Stdio::null()).stderr(errors.try_clone()?).spawn()?, errors))
    };
    let (mut child, mut errors) = start().cannot("start it")?;
    let deadline = Instant::now() + TIME_LIMIT;
    let status = loop {
        match child.try_wait().cannot("wait for it")? {
            Some(status) => break status,
            None if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            None => {
                kill_process_group(Pid::from_child(&child), Signal::KILL).cannot("end it")?;
                child.wait().cannot("end it")?;
                let message = format!("it took over {TIME_LIMIT:?}");
                return Err(Error::new(ErrorKind::Failed, message));
            }
        }
    };
    if status.success() {
        return Ok(());
    }
    let stderr = errors.rewind().and_then(|()| read_at_most(errors, 500));
    let stderr = stderr.cannot("read its error output")?;
    // A warning has no hint, so the message holds it.
    let place = if folder == Path::new("/") { STARTED_IN_ROOT } else { "" };
    let message = format!("{status}: {}{place}", String::from_utf8_lossy(&stderr).trim());
    Err(Error::new(ErrorKind::Failed, message))
}
