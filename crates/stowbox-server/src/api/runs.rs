//! Runs: starting, listing, stopping and delivering.

use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use stowbox_engine::server::RunFilter;
use stowbox_engine::{Error, Page, Paging, Record, RunOptions, State, WorkspaceName};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

const MAX_WAIT: Duration = Duration::from_secs(60);

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(create_run, list_runs))
        .routes(routes!(get_run))
        .routes(routes!(stop_run))
        .routes(routes!(deliver_run))
}

/// The header that makes creation safe to repeat.
#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct Idempotency {
    /// For a day, a repeat with this key returns what the first request made.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255)]
    pub(super) key: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let key = parts.headers.get("idempotency-key").map(|key| key.to_str().map(str::to_owned));
        Ok(Self {
            key: key.transpose().map_err(|_| Error::invalid("an idempotency key is ASCII text"))?,
        })
    }
}

/// Start an agent's task or a command
///
/// It returns once the run is recorded. If the server is full, the run is `queued`.
#[utoipa::path(post, path = "/runs", tag = "runs", params(Idempotency), request_body = RunOptions,
    responses((status = CREATED, description = "The run", body = Record)))]
async fn create_run(
    caller: Caller,
    Idempotency { key }: Idempotency,
    Json(options): Json<RunOptions>,
) -> Result<(StatusCode, Json<Record>), Problem> {
    let run = caller.call(move |engine| {
        engine.queue().submit_once(key.as_deref(), &("run", &options), || {
            engine.requests().for_run(options.clone())
        })
    });
    Ok((StatusCode::CREATED, Json(run.await.map_err(Problem::unprocessable)?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct RunQuery {
    /// Only those in these states, with commas between them.
    state: Option<String>,
    /// Only those of this project.
    project: Option<String>,
    /// Only those on this workspace.
    workspace: Option<WorkspaceName>,
}

impl RunQuery {
    /// `otherwise` gives the states to list if the query names none.
    pub(super) fn into_filter(self, otherwise: &[State]) -> Result<RunFilter, Error> {
        let read = |name: &str| State::deserialize(name.trim().into_deserializer());
        let named: Result<Option<_>, serde::de::value::Error> =
            self.state.map(|names| names.split(',').map(read).collect()).transpose();
        let states = named.map_err(|error| Error::invalid(format_args!("state: {error}")))?;
        let states = states.unwrap_or_else(|| otherwise.to_vec());
        Ok(RunFilter { states, project: self.project, workspace: self.workspace })
    }
}

/// List runs and sandboxes, newest first
#[utoipa::path(get, path = "/runs", tag = "runs", params(RunQuery, Paging),
    responses((status = OK, description = "A page of them", body = Page<Record>)))]
async fn list_runs(
    caller: Caller,
    Query(query): Query<RunQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Record>>, Problem> {
    caller.call(move |engine| engine.runs().page(query.into_filter(&[])?, &paging)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WaitQuery {
    /// Wait this long, such as `30s` and at most a minute, for the run to be over.
    #[serde(default, with = "stowbox_engine::duration::optional")]
    #[param(value_type = Option<String>)]
    wait: Option<Duration>,
}

/// Get a run
#[utoipa::path(get, path = "/runs/{id}", tag = "runs", params(("id" = String, Path), WaitQuery),
    responses((status = OK, description = "The run", body = Record)))]
async fn get_run(
    caller: Caller,
    Path(id): Path<String>,
    Query(WaitQuery { wait }): Query<WaitQuery>,
) -> Result<Json<Record>, Problem> {
    let timeout = wait.unwrap_or_default().min(MAX_WAIT);
    caller.call(move |engine| engine.runs().wait(&id, timeout)).await.map(Json)
}

/// End a run, and deliver its work
#[utoipa::path(post, path = "/runs/{id}/stop", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "The run, once it is finished", body = Record)))]
pub(super) async fn stop_run(
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Record>, Problem> {
    caller.call(move |engine| engine.runs().stop(&id, &|_| {})).await.map(Json)
}

/// Try again to deliver a run, with the server's present credentials
#[utoipa::path(post, path = "/runs/{id}/deliver", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "The run, delivered or not", body = Record)))]
async fn deliver_run(caller: Caller, Path(id): Path<String>) -> Result<Json<Record>, Problem> {
    caller.call(move |engine| engine.runs().deliver(&id, &|_| {})).await.map(Json)
}
