//! Containers: the Files API's name for sandboxes.

use axum::http::StatusCode;
use stowbox_engine::{Record, RunOptions};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::runs::{Idempotency, stop_run};
use crate::caller::Caller;
use crate::extract::{Json, Path};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(create_container))
        .routes(routes!(get_container, stop_container))
}

/// Start a container
///
/// For a replacement, `workspace` is an earlier container's id, or a workspace's name.
#[utoipa::path(post, path = "/containers", tag = "files", params(Idempotency), request_body = RunOptions,
    responses((status = CREATED, description = "The container, once it runs", body = Record)))]
async fn create_container(
    caller: Caller,
    Idempotency { key }: Idempotency,
    Json(options): Json<RunOptions>,
) -> Result<(StatusCode, Json<Record>), Problem> {
    let container = caller.call(move |engine| {
        let make = || engine.requests().for_container(options.clone());
        engine
            .queue()
            .submit_once(key.as_deref(), &("container", &options), make)?
            .unless_start_failed()
    });
    Ok((StatusCode::CREATED, Json(container.await.map_err(Problem::unprocessable)?)))
}

/// Get a container
#[utoipa::path(get, path = "/containers/{id}", tag = "files", params(("id" = String, Path)),
    responses((status = OK, description = "The container", body = Record)))]
async fn get_container(caller: Caller, Path(id): Path<String>) -> Result<Json<Record>, Problem> {
    caller.call(move |engine| engine.runs().get(&id)).await.map(Json)
}

/// Stop a container, and keep its files
#[utoipa::path(delete, path = "/containers/{id}", tag = "files", params(("id" = String, Path)),
    responses((status = OK, description = "Its record, once it is finished", body = Record)))]
async fn stop_container(caller: Caller, id: Path<String>) -> Result<Json<Record>, Problem> {
    stop_run(caller, id).await
}
