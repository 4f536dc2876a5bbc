//! Reports a pod's run to the servers. The run never waits for them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_util::lock;

use super::shared::{Pod, RETRY};
use crate::placement::kubernetes::calls::{PodReport, RunState, ServerCall};
use crate::run::injection;
use crate::state::database::Database;
use crate::state::trace::OrWarn;

/// Changes within this time go in one report.
const INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_PIECE: u64 = 1 << 20;

pub(super) struct Reporter {
    pod: Arc<Pod>,
    heartbeat: Duration,
    reported: Mutex<Reported>,
}

/// What the servers have.
#[derive(Default)]
struct Reported {
    database: Option<Database>,
    state: Vec<u8>,
    log_length: u64,
    /// The piece of the log that they may or may not have got.
    log_piece: Vec<u8>,
    at: Option<Instant>,
    /// The last try failed.
    has_failed: bool,
    is_over: bool,
}

impl Reporter {
    pub(super) fn start(pod: &Arc<Pod>, heartbeat: Duration) -> Arc<Self> {
        let reporter =
            Arc::new(Self { pod: Arc::clone(pod), heartbeat, reported: Mutex::default() });
        let own = Arc::clone(&reporter);
        thread::spawn(move || {
            loop {
                let outcome = own.report(&mut lock(&own.reported), None);
                thread::sleep(match outcome {
                    Ok(true) => Duration::from_millis(1),
                    Ok(false) => INTERVAL,
                    Err(_) => RETRY,
                });
            }
        });
        reporter
    }

    /// Reports now, so that whoever hears of a change from the keeper finds it on every server.
    pub(super) fn catch_up(&self) {
        let mut reported = lock(&self.reported);
        if !reported.has_failed
            && self.read_state(&mut reported, None).is_ok_and(|(_, bytes)| bytes != reported.state)
        {
            let _ = self.report(&mut reported, None);
        }
    }

    /// Sends the rest of the log and the run as it has ended, however long no server answers.
    pub(super) fn send_last(&self, failure: Option<Error>) -> Result<()> {
        let mut reported = lock(&self.reported);
        loop {
            self.pod.check_not_replaced()?;
            match self.report(&mut reported, Some(&failure)) {
                Ok(false) => return Ok(()),
                Ok(true) => {}
                Err(_) => thread::sleep(RETRY),
            }
        }
    }

    /// Makes a report if one is due, and says whether more of the log waits.
    fn report(&self, reported: &mut Reported, last: Option<&Option<Error>>) -> Result<bool> {
        let Pod { home, servers, .. } = &*self.pod;
        if reported.is_over {
            return Ok(false);
        }
        if reported.log_piece.is_empty()
            && let Ok(mut log) = File::open(home.log(&self.pod.id))
        {
            (log.seek(SeekFrom::Start(reported.log_length)))
                .and_then(|_| log.take(LONGEST_PIECE).read_to_end(&mut reported.log_piece))
                .cannot("read the log")?;
        }
        let has_more = reported.log_piece.len() as u64 == LONGEST_PIECE
            || (last.is_some() && !reported.log_piece.is_empty());
        let (state, bytes) = self.read_state(reported, last.filter(|_| !has_more))?;
        let state = (bytes != reported.state).then(|| Box::new(state));
        let is_due = reported.at.is_none_or(|at| at.elapsed() >= self.heartbeat);
        if state.is_none() && reported.log_piece.is_empty() && !is_due {
            return Ok(false);
        }
        let call = ServerCall::Report(PodReport { state, log_start: reported.log_length });
        let answer = servers.call::<()>(home, &call, &reported.log_piece);
        answer.clone().or_warn("report to a server");
        reported.has_failed = answer.is_err();
        if let Err(Error { kind: ErrorKind::Conflict, .. }) = answer {
            self.pod.is_replaced.store(true, Ordering::SeqCst);
        }
        answer?;
        reported.log_length += std::mem::take(&mut reported.log_piece).len() as u64;
        (reported.state, reported.at, reported.is_over) =
            (bytes, Some(Instant::now()), last.is_some() && !has_more);
        Ok(has_more)
    }

    fn read_state(
        &self,
        reported: &mut Reported,
        last: Option<&Option<Error>>,
    ) -> Result<(RunState, Vec<u8>)> {
        let (home, id) = (&self.pod.home, &self.pod.id);
        let database = match &mut reported.database {
            Some(database) => database,
            none => none.insert(Database::open(home)?),
        };
        let mut entry = database.entry(id)?;
        entry.progress.injected = injection::listed(home, id).or(entry.progress.injected);
        if let Some(Some(failure)) = last {
            entry.record.delivery_error = Some(failure.clone());
        }
        let mut proposals = database.learnings_of(entry.record.project.as_deref())?;
        proposals.retain(|learning| learning.run.as_ref() == Some(id));
        let workspace = database.workspace(&entry.record.workspace)?;
        let state = RunState { entry, workspace, proposals, is_last: last.is_some() };
        let bytes = serde_json::to_vec(&state).cannot("encode a report")?;
        Ok((state, bytes))
    }
}
