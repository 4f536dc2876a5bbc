//! Samples of an E2B sandbox's resource use in the last hour.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use stowbox_model::sandbox_api::UsageSample;
use stowbox_model::sandbox_api::error::{OpError, OpResult};
use stowbox_util::lock;

use crate::keeper::sandbox::RunningSandbox;
use crate::keeper::shared::Keeper;

const INTERVAL: Duration = Duration::from_secs(5);
const MAX_SAMPLES: usize = 720;
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct SampleHistory(Mutex<SampleState>);

struct SampleState {
    samples: VecDeque<UsageSample>,
    /// The processor time at the last of them, and when that was.
    ticks: (u64, Instant),
}

impl Default for SampleHistory {
    fn default() -> Self {
        Self(Mutex::new(SampleState { samples: VecDeque::new(), ticks: (0, Instant::now()) }))
    }
}

impl SampleHistory {
    /// Takes samples until the sandbox ends.
    pub(super) fn collect(&self, keeper: &Keeper) {
        lock(&self.0).ticks.1 = Instant::now();
        loop {
            thread::sleep(INTERVAL);
            let Ok(running) = keeper.running() else { return };
            if !keeper.is_frozen()
                && let Ok((sample, ticks)) = self.measure(&running, false)
            {
                let mut state = lock(&self.0);
                if state.samples.len() == MAX_SAMPLES {
                    state.samples.pop_front();
                }
                state.samples.push_back(sample);
                state.ticks = (ticks, Instant::now());
            }
        }
    }

    /// Returns the samples, oldest first, and a fresh one.
    pub(super) fn until_now(&self, running: &RunningSandbox) -> OpResult<Vec<UsageSample>> {
        let earlier = Vec::from(lock(&self.0).samples.clone());
        Ok([earlier, vec![self.measure(running, true)?.0]].concat())
    }

    fn measure(&self, running: &RunningSandbox, is_exact: bool) -> OpResult<(UsageSample, u64)> {
        let reader = running.sandbox.stats_reader().map_err(|_| OpError::gone())?;
        let ((before, since), ticks) = (lock(&self.0).ticks, reader.process_stats().ticks);
        let used = u32::try_from(ticks.saturating_sub(before)).unwrap_or(u32::MAX);
        // Over a shorter time, one tick would look like a busy processor.
        let seconds = since.elapsed().as_secs_f64().max(1.0);
        let sample = UsageSample {
            time: Timestamp::now(),
            processors: f64::from(used) / TICKS_PER_SECOND / seconds,
            memory: reader.memory(if is_exact { 0 } else { 64 << 20 }),
            disk: running.monitor.written(is_exact),
        };
        Ok((sample, ticks))
    }
}
