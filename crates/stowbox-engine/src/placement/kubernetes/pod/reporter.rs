//! Tells the servers what becomes of a pod's run. The run never waits for them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_util::lock;

use super::{Pod, RETRY};
use crate::model::error::{Attempt, Error, ErrorKind, Result};
use crate::placement::kubernetes::calls::{Call, News, Report};
use crate::run::injection;
use crate::state::database::Database;

/// Changes within this time go in one report.
const INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_PIECE: u64 = 1 << 20;

pub(super) struct Reporter {
    pod: Arc<Pod>,
    heartbeat: Duration,
    told: Mutex<Told>,
}

/// What the servers have.
#[derive(Default)]
struct Told {
    database: Option<Database>,
    news: Vec<u8>,
    log_length: u64,
    /// The piece of the log that they may or may not have got.
    log_piece: Vec<u8>,
    at: Option<Instant>,
    /// The last try failed.
    is_cut_off: bool,
    is_over: bool,
}

impl Reporter {
    pub(super) fn start(pod: &Arc<Pod>, heartbeat: Duration) -> Arc<Self> {
        let reporter = Arc::new(Self { pod: Arc::clone(pod), heartbeat, told: Mutex::default() });
        let own = Arc::clone(&reporter);
        thread::spawn(move || {
            loop {
                let outcome = own.report(&mut lock(&own.told), None);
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
        let mut told = lock(&self.told);
        if !told.is_cut_off && self.news(&mut told, None).is_ok_and(|(_, bytes)| bytes != told.news)
        {
            let _ = self.report(&mut told, None);
        }
    }

    /// Sends the rest of the log and the run as it has ended, however long no server answers.
    pub(super) fn send_last(&self, failure: Option<Error>) -> Result<()> {
        let mut told = lock(&self.told);
        loop {
            self.pod.check_is_wanted()?;
            match self.report(&mut told, Some(&failure)) {
                Ok(false) => return Ok(()),
                Ok(true) => {}
                Err(_) => thread::sleep(RETRY),
            }
        }
    }

    /// Makes a report if one is due, and says whether more of the log waits.
    fn report(&self, told: &mut Told, last: Option<&Option<Error>>) -> Result<bool> {
        let Pod { home, uplink, .. } = &*self.pod;
        if told.is_over {
            return Ok(false);
        }
        if told.log_piece.is_empty()
            && let Ok(mut log) = File::open(home.log(&self.pod.id))
        {
            (log.seek(SeekFrom::Start(told.log_length)))
                .and_then(|_| log.take(LONGEST_PIECE).read_to_end(&mut told.log_piece))
                .cannot("read the log")?;
        }
        let has_more = told.log_piece.len() as u64 == LONGEST_PIECE
            || (last.is_some() && !told.log_piece.is_empty());
        let (news, bytes) = self.news(told, last.filter(|_| !has_more))?;
        let news = (bytes != told.news).then(|| Box::new(news));
        let is_due = told.at.is_none_or(|at| at.elapsed() >= self.heartbeat);
        if news.is_none() && told.log_piece.is_empty() && !is_due {
            return Ok(false);
        }
        let call = Call::Report(Report { news, log_start: told.log_length });
        let answer = uplink.call::<()>(home, &call, &told.log_piece);
        told.is_cut_off = answer.is_err();
        if let Err(Error { kind: ErrorKind::Conflict, .. }) = answer {
            self.pod.is_dismissed.store(true, Ordering::SeqCst);
        }
        answer?;
        told.log_length += std::mem::take(&mut told.log_piece).len() as u64;
        (told.news, told.at, told.is_over) =
            (bytes, Some(Instant::now()), last.is_some() && !has_more);
        Ok(has_more)
    }

    fn news(&self, told: &mut Told, last: Option<&Option<Error>>) -> Result<(News, Vec<u8>)> {
        let (home, id) = (&self.pod.home, &self.pod.id);
        let database = match &mut told.database {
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
        let news = News { entry, workspace, proposals, is_last: last.is_some() };
        let bytes = serde_json::to_vec(&news).cannot("encode a report")?;
        Ok((news, bytes))
    }
}
