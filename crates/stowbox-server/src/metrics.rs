//! A line in the log for each request, and the figures that Prometheus collects.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stowbox_engine::Attempt;

use crate::{Caller, Problem, Server};

const BOUNDS_IN_SECONDS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0];
const METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// The requests so far, by their labels.
#[derive(Default)]
pub(crate) struct Metrics(Mutex<BTreeMap<String, Histogram>>);

#[derive(Default)]
struct Histogram {
    at_most: [u64; BOUNDS_IN_SECONDS.len()],
    count: u64,
    seconds: f64,
}

impl Metrics {
    fn count(&self, labels: String, seconds: f64) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let histogram = all.entry(labels).or_default();
        (histogram.count, histogram.seconds) = (histogram.count + 1, histogram.seconds + seconds);
        for (count, bound) in histogram.at_most.iter_mut().zip(BOUNDS_IN_SECONDS) {
            *count += u64::from(seconds <= bound);
        }
    }

    fn render(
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
        for (labels, histogram) in &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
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

/// The query is left out of the log, since it may hold a ticket or a signature.
pub(crate) async fn observe(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Response {
    let (start, method, path) =
        (Instant::now(), request.method().clone(), request.uri().path().to_owned());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let (status, seconds) = (response.status().as_u16(), start.elapsed().as_secs_f64());

    // Labels come from the router and not from the caller, who could make ever more of them.
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let method = if METHODS.contains(&method) { method.as_str() } else { "other" };
    server
        .metrics
        .count(format!("method=\"{method}\",route=\"{route}\",status=\"{status}\""), seconds);
    if route != "/healthz" {
        tracing::info!(method, path, status, seconds, "request");
    }
    response
}

/// Get the figures that Prometheus collects
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = OK, description = "The text format", body = String)))]
pub(crate) async fn get_metrics(
    caller: Caller,
    State(server): State<Server>,
) -> Result<impl IntoResponse, Problem> {
    let runs = caller.call(|engine| engine.count_unfinished()).await?;
    let text = server.metrics.render(&runs, server.engine.server_settings().max_sandboxes);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text.cannot("write the metrics")?))
}
