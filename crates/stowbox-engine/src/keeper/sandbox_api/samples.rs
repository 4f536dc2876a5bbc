//! What a lease's sandbox has used in the last hour.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stowbox_util::lock;

use super::is_frozen;
use crate::keeper::Keeper;
use crate::keeper::start::Live;
use crate::model::sandbox_api::Sample;
use crate::model::sandbox_api::fault::{Fault, Outcome};

const INTERVAL: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 720;
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct Series(Mutex<Taken>);

struct Taken {
    samples: VecDeque<Sample>,
    /// The processor time at the last of them, and when that was.
    ticks: (u64, Instant),
}

impl Default for Series {
    fn default() -> Self {
        Self(Mutex::new(Taken { samples: VecDeque::new(), ticks: (0, Instant::now()) }))
    }
}

/// Returns when the sandbox has ended.
pub(super) fn keep_taking(keeper: &Keeper) {
    loop {
        thread::sleep(INTERVAL);
        let Ok(live) = keeper.live() else { return };
        let series = &live.residents.samples;
        if !is_frozen(keeper)
            && let Ok((sample, ticks)) = series.measure(&live, false)
        {
            let mut taken = lock(&series.0);
            if taken.samples.len() == MOST_KEPT {
                taken.samples.pop_front();
            }
            taken.samples.push_back(sample);
            taken.ticks = (ticks, Instant::now());
        }
    }
}

impl Series {
    /// Returns the samples, oldest first, and one that is taken for the occasion.
    pub(super) fn until_now(&self, live: &Live) -> Outcome<Vec<Sample>> {
        let earlier = Vec::from(lock(&self.0).samples.clone());
        Ok([earlier, vec![self.measure(live, true)?.0]].concat())
    }

    fn measure(&self, live: &Live, is_asked: bool) -> Outcome<(Sample, u64)> {
        let gauge = live.sandbox.stats_reader().map_err(|_| Fault::gone())?;
        let ((before, since), ticks) = (lock(&self.0).ticks, gauge.process_stats().ticks);
        let used = u32::try_from(ticks.saturating_sub(before)).unwrap_or(u32::MAX);
        // Over a shorter time, one tick would look like a busy processor.
        let seconds = since.elapsed().as_secs_f64().max(1.0);
        let sample = Sample {
            time: Timestamp::now(),
            processors: f64::from(used) / TICKS_PER_SECOND / seconds,
            memory: gauge.memory(if is_asked { 0 } else { 64 << 20 }),
            disk: live.warden.written(is_asked),
        };
        Ok((sample, ticks))
    }
}
