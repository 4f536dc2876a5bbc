//! A job's output and agent steps, as server-sent events.

use axum::http::HeaderMap;
use axum::response::Response;
use jiff::Timestamp;
use serde::Deserialize;
use stowbox_engine::server::ClientLock;
use stowbox_engine::{
    Attachment, Error, JsonLines, LogContent, LogEntry, RunOptions, TraceEntry, Update,
};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::sse;
use crate::state::Server;
use crate::wire::exact_line;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(read_events))
        .routes(routes!(get_trace))
        .routes(routes!(create_task))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EventsQuery {
    /// Start after the event with this id. The header `Last-Event-ID` does the same, and wins.
    after: Option<u64>,
    /// With `false`, end at the last event so far.
    follow: Option<bool>,
    /// Count as the run's client, as the command line does once its connection to `/attach` has dropped.
    #[serde(default)]
    attend: bool,
    /// With `base64`, output comes byte for byte in the field `base64`, in place of `text`.
    #[param(inline)]
    encoding: Option<OutputEncoding>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum OutputEncoding {
    Text,
    Base64,
}

/// Follow a run's output and its agent's steps
///
/// Each event is a line of `stowbox logs --json`. The last is named `end`, and has the run's record.
#[utoipa::path(get, path = "/runs/{id}/events", tag = "runs", params(("id" = String, Path), EventsQuery),
    responses((status = OK, description = "The events", content_type = "text/event-stream", body = String)))]
async fn read_events(
    caller: Caller,
    Path(id): Path<String>,
    Query(EventsQuery { after, follow, attend, encoding }): Query<EventsQuery>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let last_seen = headers.get("last-event-id").map(|value| {
        let number = value.to_str().ok().and_then(|text| text.parse().ok());
        number.ok_or_else(|| Error::invalid("Last-Event-ID is not the id of an event"))
    });
    let after = last_seen.transpose()?.or(after).unwrap_or(0);
    sse::stream(&caller, move |engine, events| {
        let id = engine.runs().get(&id)?.id;
        let mut client_lock = attend.then(|| engine.runs().client_lock(&id)).transpose()?;
        events.open();
        let (mut lines, mut number) = (JsonLines::default(), 0);
        engine.runs().log(id.as_str())?.read(follow.unwrap_or(true), |entry| {
            client_lock.iter_mut().for_each(ClientLock::try_acquire);
            let Some(entry) = entry else { return events.check() };
            number += 1;
            // Skipped entries are decoded too, since one may hold the start of a UTF-8 character.
            let line = if encoding == Some(OutputEncoding::Base64) {
                Some(exact_line(entry))
            } else {
                lines.line(entry)
            };
            line.filter(|_| number > after).map_or(Ok(()), |line| events.send(Some(number), &line))
        })?;
        engine.runs().get(id.as_str())
    })
    .await
}

/// Get stowbox's own steps for a run, with their times and errors
///
/// Each item is a line of `stowbox logs --trace --json`. A cluster has these on its pods' stderr.
#[utoipa::path(get, path = "/runs/{id}/trace", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "The steps, oldest first", body = Vec<TraceEntry>)))]
async fn get_trace(
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<TraceEntry>>, Problem> {
    caller.call(move |engine| engine.runs().trace(&id)).await.map(Json)
}

/// Give a running sandbox a job, and follow it
///
/// The body takes only the options of the job. Its work is delivered, and the sandbox lives on. If the
/// connection drops, the job goes on, and the sandbox's `events` have all of it.
#[utoipa::path(post, path = "/sandboxes/{id}/tasks", tag = "sandboxes", params(("id" = String, Path)),
    request_body = RunOptions,
    responses((status = OK, description = "Its events", content_type = "text/event-stream", body = String)))]
async fn create_task(
    caller: Caller,
    Path(id): Path<String>,
    Json(options): Json<RunOptions>,
) -> Result<Response, Problem> {
    let stream = sse::stream(&caller, move |engine, events| {
        let mut lines = JsonLines::default();
        engine
            .runs()
            .start_in(&id, engine.requests().for_task(&id, options)?, Attachment::Pipes)?
            .wait(|update| {
                let content = match update {
                    Update::Output(stream, bytes) => LogContent::Output(stream, bytes),
                    Update::Event(event) => LogContent::Event(event),
                    _ => return events.open(),
                };
                let line = lines.line(LogEntry { time: Timestamp::now(), content });
                let _ = line.map(|line| events.send(None, &line));
            })
    });
    stream.await.map_err(Problem::unprocessable)
}
