//! Sandboxes that last until they are stopped.

use std::time::Duration;

use axum::http::StatusCode;
use serde::Deserialize;
use stowbox_engine::{Error, Page, Paging, Record, RunOptions, State};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::runs::{Idempotency, RunQuery, stop_run};
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(create_sandbox, list_sandboxes))
        .routes(routes!(get_sandbox, stop_sandbox))
        .routes(routes!(extend_sandbox))
        .routes(routes!(allow_host))
}

/// Start a sandbox with no job
///
/// It returns once the sandbox is up, or with 429 if the server is full.
#[utoipa::path(post, path = "/sandboxes", tag = "sandboxes", params(Idempotency), request_body = RunOptions,
    responses((status = CREATED, description = "The sandbox", body = Record)))]
async fn create_sandbox(
    caller: Caller,
    Idempotency { key }: Idempotency,
    Json(options): Json<RunOptions>,
) -> Result<(StatusCode, Json<Record>), Problem> {
    let sandbox = caller.call(move |engine| {
        let make = || engine.requests().for_sandbox(options.clone());
        engine
            .queue()
            .submit_once(key.as_deref(), &("sandbox", &options), make)?
            .unless_start_failed()
    });
    Ok((StatusCode::CREATED, Json(sandbox.await.map_err(Problem::unprocessable)?)))
}

/// List the running sandboxes, with or without a job, newest first
#[utoipa::path(get, path = "/sandboxes", tag = "sandboxes", params(RunQuery, Paging),
    responses((status = OK, description = "A page of them", body = Page<Record>)))]
async fn list_sandboxes(
    caller: Caller,
    Query(query): Query<RunQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Record>>, Problem> {
    caller
        .call(move |engine| engine.runs().page(query.into_filter(&State::LIVE)?, &paging))
        .await
        .map(Json)
}

/// Get a sandbox
#[utoipa::path(get, path = "/sandboxes/{id}", tag = "sandboxes", params(("id" = String, Path)),
    responses((status = OK, description = "The sandbox", body = Record)))]
async fn get_sandbox(caller: Caller, Path(id): Path<String>) -> Result<Json<Record>, Problem> {
    caller.call(move |engine| engine.runs().get(&id)).await.map(Json)
}

/// End a sandbox, and deliver its work
#[utoipa::path(delete, path = "/sandboxes/{id}", tag = "sandboxes", params(("id" = String, Path)),
    responses((status = OK, description = "Its record, once it is finished", body = Record)))]
async fn stop_sandbox(caller: Caller, id: Path<String>) -> Result<Json<Record>, Problem> {
    stop_run(caller, id).await
}

/// More time for a sandbox.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Extension)]
struct ExtendRequest {
    /// How much to add, such as `30m`.
    #[serde(with = "stowbox_engine::duration::optional")]
    #[schema(value_type = String)]
    duration: Option<Duration>,
}

/// Move a sandbox's deadline later
#[utoipa::path(post, path = "/sandboxes/{id}/extend", tag = "sandboxes", params(("id" = String, Path)),
    request_body = ExtendRequest, responses((status = OK, description = "The sandbox", body = Record)))]
async fn extend_sandbox(
    caller: Caller,
    Path(id): Path<String>,
    Json(ExtendRequest { duration }): Json<ExtendRequest>,
) -> Result<Json<Record>, Problem> {
    let duration = duration.ok_or_else(|| Error::invalid("duration is missing"))?;
    caller.call(move |engine| engine.sandboxes().extend(&id, duration)).await.map(Json)
}

/// A host to add to a sandbox's allow list.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Opening)]
struct AllowRequest {
    /// `HOST[:PORT]`, `*.DOMAIN` or `public`.
    host: String,
}

/// Let a running sandbox reach another host
#[utoipa::path(post, path = "/sandboxes/{id}/allow", tag = "sandboxes", params(("id" = String, Path)),
    request_body = AllowRequest, responses((status = OK, description = "The sandbox", body = Record)))]
async fn allow_host(
    caller: Caller,
    Path(id): Path<String>,
    Json(AllowRequest { host }): Json<AllowRequest>,
) -> Result<Json<Record>, Problem> {
    let rule = host.parse().map_err(Error::invalid)?;
    caller.call(move |engine| engine.sandboxes().allow(&id, vec![rule])).await.map(Json)
}
