//! The server's Prometheus metrics.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Mutex;

use stowbox_util::lock;

const BOUNDS_IN_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];

/// A histogram of request durations for each set of labels.
#[derive(Default)]
pub(crate) struct Metrics(Mutex<BTreeMap<String, Histogram>>);

#[derive(Default)]
struct Histogram {
    at_most: [u64; BOUNDS_IN_SECONDS.len()],
    count: u64,
    seconds: f64,
}

impl Metrics {
    pub(crate) fn count(&self, labels: String, seconds: f64) {
        let mut all = lock(&self.0);
        let histogram = all.entry(labels).or_default();
        (histogram.count, histogram.seconds) = (histogram.count + 1, histogram.seconds + seconds);
        for (count, bound) in histogram.at_most.iter_mut().zip(BOUNDS_IN_SECONDS) {
            *count += u64::from(seconds <= bound);
        }
    }

    pub(crate) fn render(
        &self,
        runs: &[(stowbox_engine::State, u64)],
        capacity: u64,
    ) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let head = |name, kind, help| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        text += &head("stowbox_runs", "gauge", "Runs and sandboxes that are not done.");
        for (state, count) in runs {
            writeln!(text, "stowbox_runs{{state=\"{}\"}} {count}", state.as_str())?;
        }
        text += &head("stowbox_max_sandboxes", "gauge", "How many sandboxes may live at once.");
        writeln!(text, "stowbox_max_sandboxes {capacity}")?;

        let name = "stowbox_http_request_duration_seconds";
        text += &head(name, "histogram", "Time until a response's headers.");
        for (labels, histogram) in &*lock(&self.0) {
            for (count, bound) in histogram.at_most.iter().zip(BOUNDS_IN_SECONDS) {
                writeln!(text, "{name}_bucket{{{labels},le=\"{bound}\"}} {count}")?;
            }
            writeln!(text, "{name}_bucket{{{labels},le=\"+Inf\"}} {}", histogram.count)?;
            writeln!(text, "{name}_sum{{{labels}}} {}", histogram.seconds)?;
            writeln!(text, "{name}_count{{{labels}}} {}", histogram.count)?;
        }
        Ok(text)
    }
}
