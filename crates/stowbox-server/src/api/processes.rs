//! Background processes, which outlast the request that starts them.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use stowbox_engine::sandbox::{ProcessEvent, ProcessRequest, SIGKILL, Selector, in_project};
use stowbox_engine::{ExecResult, LogContent, LogEntry, User};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::inside::to_error;
use crate::caller::Caller;
use crate::extract::{Json, Path};
use crate::problem::Problem;
use crate::sse;
use crate::state::Server;
use crate::wire::exact_line;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new().routes(routes!(start_process)).routes(routes!(kill_process))
}

/// A process to start. Its stdin is empty.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewProcess {
    /// The program and its arguments.
    #[schema(min_items = 1)]
    command: Vec<String>,
    /// Variables on top of the sandbox's.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// Any folder to start in. A relative one is under `/workspace`, which is the default.
    #[serde(default)]
    workdir: String,
    /// The user to run as. The default is the sandbox's own user.
    user: Option<User>,
    /// After this long, such as `5m`, the process and its children are killed.
    #[serde(default, with = "stowbox_engine::duration::optional")]
    #[schema(value_type = Option<String>)]
    timeout: Option<Duration>,
}

/// Start a process that goes on if the caller leaves
///
/// Server-sent events: `{"pid":N}`, then `{"type":"stdout"|"stderr","base64":"…"}` for its output, and
/// last the event `end` with an `ExecResult`. Once the caller has left, the output is dropped.
#[utoipa::path(post, path = "/sandboxes/{id}/processes", tag = "sandboxes", params(("id" = String, Path)),
    request_body = NewProcess,
    responses((status = OK, description = "Its events", content_type = "text/event-stream", body = String)))]
async fn start_process(
    caller: Caller,
    Path(id): Path<String>,
    Json(NewProcess { command, env, workdir, user, timeout }): Json<NewProcess>,
) -> Result<Response, Problem> {
    let (cwd, user) = (Some(in_project(&workdir)), user.map(|user| user.as_str().into()));
    let request = ProcessRequest { command, env, cwd, user, timeout, ..ProcessRequest::default() };
    let events = sse::stream(&caller, move |engine, events| {
        let stream = engine.sandboxes().open(&id)?.start(request).map_err(to_error)?;
        events.send(None, &json!({"pid": stream.process.pid}))?;
        loop {
            match stream.next_event().map_err(to_error)? {
                ProcessEvent::Output(stream, bytes) => {
                    let (time, content) =
                        (jiff::Timestamp::now(), LogContent::Output(stream, bytes));
                    events.send(None, &exact_line(LogEntry { time, content }))?;
                }
                ProcessEvent::Ended(end) => return Ok(ExecResult::new(end.exit, end.timed_out)),
            }
        }
    });
    events.await.map_err(Problem::unprocessable)
}

/// Kill a background process and its process group
#[utoipa::path(delete, path = "/sandboxes/{id}/processes/{pid}", tag = "sandboxes",
    params(("id" = String, Path), ("pid" = i32, Path)),
    responses((status = NO_CONTENT, description = "It was sent KILL")))]
async fn kill_process(
    caller: Caller,
    Path((id, pid)): Path<(String, i32)>,
) -> Result<StatusCode, Problem> {
    caller
        .call(move |engine| {
            Ok(engine.sandboxes().open(&id)?.signal(Selector::Pid(pid), SIGKILL)?)
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
