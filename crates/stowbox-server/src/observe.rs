//! The middleware that logs and counts each request, and the route for Prometheus.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stowbox_engine::Attempt;

use crate::caller::Caller;
use crate::problem::Problem;
use crate::state::Server;

const METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// Logs and counts a request. The query is not logged, since it may hold a ticket or a signature.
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

    // Labels come from the router, so that a caller cannot raise their cardinality.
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

/// Get the Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = OK, description = "The text format", body = String)))]
pub(crate) async fn get_metrics(
    caller: Caller,
    State(server): State<Server>,
) -> Result<impl IntoResponse, Problem> {
    let runs = caller.call(|engine| engine.runs().count_unfinished()).await?;
    let text = server.metrics.render(&runs, server.auth.settings().max_sandboxes);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text.cannot("write the metrics")?))
}
