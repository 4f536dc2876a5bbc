//! The middleware that logs and counts each request, and the route for Prometheus.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::Instrument;

use crate::caller::Caller;
use crate::metrics;
use crate::problem::Problem;
use crate::state::Server;

const ID_HEADER: &str = "x-request-id";
const METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// Gives a request its id, and logs and counts it. The query is not logged, since it may hold a
/// ticket or a signature.
pub(crate) async fn observe(
    State(server): State<Server>,
    request: Request,
    next: Next,
) -> Response {
    let (start, method, path) =
        (Instant::now(), request.method().clone(), request.uri().path().to_owned());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let request_id = new_id();
    let span = tracing::error_span!("request", request_id);
    let mut response = next.run(request).instrument(span.clone()).await;
    if let Ok(value) = HeaderValue::try_from(request_id) {
        response.headers_mut().insert(ID_HEADER, value);
    }
    let (status, seconds) = (response.status().as_u16(), start.elapsed().as_secs_f64());

    // Labels come from the router, so that a caller cannot raise their cardinality.
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let method = if METHODS.contains(&method) { method.as_str() } else { "other" };
    server.metrics.count_request(method, route, status, seconds);
    if route != "/healthz" {
        tracing::info!(parent: &span, method, path, status, seconds, "request");
    }
    response
}

fn new_id() -> String {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    format!("{:016x}", random.map_or(0, |bytes| u64::from_le_bytes(bytes.expose())))
}

/// Get the Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = OK, description = "The text format", body = String)))]
pub(crate) async fn get_metrics(
    caller: Caller,
    State(server): State<Server>,
) -> Result<impl IntoResponse, Problem> {
    let capacity = server.auth.settings().max_sandboxes;
    let text = caller.call(move |engine| server.metrics.scrape(engine, capacity)).await?;
    Ok(([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], text))
}
