//! The server's Prometheus metrics.

use std::sync::Mutex;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use stowbox_engine::{Cannot, Ending, Engine, Measurement, MetricsCursor, Result};
use stowbox_util::lock;

pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const REQUEST_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];
const WAIT_SECONDS: [f64; 8] = [0.25, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, 21_600.0];

type Label = [(&'static str, &'static str); 1];
type Requests = Family<[(&'static str, String); 3], Histogram>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Requests,
    runs: Family<Label, Gauge>,
    max_sandboxes: Gauge,
    endings: Family<Label, Counter>,
    deliveries: Family<Label, Counter>,
    queue_time: Histogram,
    upload_lag: Histogram,
    cursor: Mutex<MetricsCursor>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("stowbox");
        let all = &mut registry;
        let requests = Requests::new_with_constructor(|| Histogram::new(REQUEST_SECONDS));
        let waits = || Histogram::new(WAIT_SECONDS);
        Self {
            requests: add(
                all,
                "http_request_duration_seconds",
                "Time until a response's headers",
                requests,
            ),
            runs: add(all, "runs", "Runs and sandboxes that are not done", Family::default()),
            max_sandboxes: add(
                all,
                "max_sandboxes",
                "How many sandboxes may live at once",
                Gauge::default(),
            ),
            endings: add(all, "run_endings", "Runs that have ended", Family::default()),
            deliveries: add(all, "deliveries", "Deliveries of a run's work", Family::default()),
            queue_time: add(all, "queue_time_seconds", "Time that queued runs waited", waits()),
            upload_lag: add(
                all,
                "upload_lag_seconds",
                "Time from a run's end until its bucket had all",
                waits(),
            ),
            cursor: Mutex::default(),
            registry,
        }
    }
}

impl Metrics {
    pub(crate) fn count_request(&self, method: &str, route: &str, status: u16, seconds: f64) {
        let labels =
            [("method", method.into()), ("route", route.into()), ("status", status.to_string())];
        self.requests.get_or_create(&labels).observe(seconds);
    }

    /// Brings the numbers up to date, and returns them as text. It blocks.
    pub(crate) fn scrape(&self, engine: &Engine, max_sandboxes: u64) -> Result<String> {
        let gauge = |count: u64| count.try_into().unwrap_or(i64::MAX);
        for (state, count) in engine.runs().count_unfinished()? {
            self.runs.get_or_create(&[("state", state.as_str())]).set(gauge(count));
        }
        self.max_sandboxes.set(gauge(max_sandboxes));

        let ended =
            |ending: Ending| self.endings.get_or_create_owned(&[("ending", ending.as_str())]);
        // A series that starts at 1 would hide its first event from `rate`.
        Ending::ALL.into_iter().for_each(|ending| drop(ended(ending)));
        let [delivered, failed] = ["delivered", "failed"]
            .map(|result| self.deliveries.get_or_create_owned(&[("result", result)]));
        let mut cursor = lock(&self.cursor);
        engine.runs().measure(&mut cursor, |measurement| match measurement {
            Measurement::LeftQueue(seconds) => self.queue_time.observe(seconds),
            Measurement::Ended(ending) => _ = ended(ending).inc(),
            Measurement::Delivered => _ = delivered.inc(),
            Measurement::DeliveryFailed => _ = failed.inc(),
            Measurement::Uploaded(seconds) => self.upload_lag.observe(seconds),
        })?;

        let mut text = String::new();
        encode(&mut text, &self.registry).cannot("write the metrics")?;
        Ok(text)
    }
}
