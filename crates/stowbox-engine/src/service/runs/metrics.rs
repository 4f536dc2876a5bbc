//! What has happened to runs, for a server's metrics.
//!
//! Keepers are other processes, perhaps on other machines, so the numbers come from their records.
//! The first call reads all of those. A later one reads only the new and the unfinished.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use stowbox_model::error::Result;
use stowbox_model::names::RunId;
use stowbox_model::record::{Ending, State};

use super::Runs;
use crate::state::database::Entry;

/// A record is committed later than its `created_at`, and perhaps by a machine with another clock.
const LOOK_BACK: Duration = Duration::from_secs(3600);

/// Something that happened to a run.
pub enum Measurement {
    /// It left the queue after this many seconds.
    LeftQueue(f64),
    /// It ended.
    Ended(Ending),
    /// Its work is pushed, and it is done.
    Delivered,
    /// A finisher left it `undelivered`.
    DeliveryFailed,
    /// The bucket had its last checkpoint this many seconds after its end.
    Uploaded(f64),
}

/// Remembers which [`Measurement`]s have been reported.
#[derive(Default)]
pub struct MetricsCursor {
    /// Every run that was created before this has been seen.
    since: Timestamp,
    /// The runs that have been seen, of those that were created since.
    recent: HashSet<RunId>,
    unfinished: HashMap<RunId, Reported>,
}

#[derive(Default)]
struct Reported {
    has_left_queue: bool,
    has_ended: bool,
    is_uploaded: bool,
    failed_deliveries: u32,
}

impl Runs<'_> {
    /// Passes on what has happened since `cursor` was last used, each thing once.
    pub fn measure(
        &self,
        cursor: &mut MetricsCursor,
        mut report: impl FnMut(Measurement),
    ) -> Result<()> {
        self.engine.principal.check_project(None)?;
        let (database, now) = (self.engine.database()?, Timestamp::now());
        let recent: HashSet<_> = HashSet::from_iter(database.run_ids_since(cursor.since)?);
        for id in recent.difference(&cursor.recent) {
            cursor.unfinished.entry(id.clone()).or_default();
        }
        (cursor.since, cursor.recent) = (cursor.since.max(now - LOOK_BACK), recent);

        let queued: HashSet<_> = HashSet::from_iter(database.queued_run_ids()?);
        let mut outcome = Ok(());
        cursor.unfinished.retain(|id, reported| {
            if outcome.is_err() || queued.contains(id) {
                return true;
            }
            let is_done = database.entry(id).map(|entry| reported.catch_up(&entry, &mut report));
            !is_done.map_err(|error| outcome = Err(error)).unwrap_or(false)
        });
        outcome
    }
}

impl Reported {
    /// Reports what is new in the entry, and says whether the run is done.
    fn catch_up(&mut self, entry: &Entry, report: &mut impl FnMut(Measurement)) -> bool {
        let Entry { record, progress } = entry;
        let seconds = |from: Timestamp, to| from.duration_until(to).as_secs_f64().max(0.0);
        if let (false, Some(left)) = (self.has_left_queue, progress.left_queue_at) {
            self.has_left_queue = true;
            report(Measurement::LeftQueue(seconds(record.created_at, left)));
        }
        if let (false, Some(ending)) = (self.has_ended, record.ending) {
            self.has_ended = true;
            report(Measurement::Ended(ending));
        }
        if let (false, Some(end), Some(uploaded)) =
            (self.is_uploaded, record.ended_at, progress.uploaded_at)
        {
            self.is_uploaded = true;
            report(Measurement::Uploaded(seconds(end, uploaded)));
        }
        while self.failed_deliveries < progress.failed_deliveries {
            self.failed_deliveries += 1;
            report(Measurement::DeliveryFailed);
        }
        if record.state == State::Done && record.pushed {
            report(Measurement::Delivered);
        }
        record.state == State::Done
    }
}
