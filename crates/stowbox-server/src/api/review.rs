//! A run's thread: its runs, and its whole change.

use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use stowbox_engine::{Page, Paging, Record};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;
use crate::transfer::attachment;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new().routes(routes!(list_thread)).routes(routes!(download_thread_patch))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ThreadParam {
    /// Any run of the thread, or its pull request's URL.
    id: String,
}

/// List the runs of a run's thread, newest first
#[utoipa::path(get, path = "/runs/{id}/thread", tag = "runs", params(ThreadParam, Paging),
    responses((status = OK, description = "A page of them", body = Page<Record>)))]
async fn list_thread(
    caller: Caller,
    Path(ThreadParam { id }): Path<ThreadParam>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Record>>, Problem> {
    let page = caller
        .call(move |engine| paging.in_order(engine.review().runs(&id)?, |run| run.id.to_string()));
    page.await.map(Json)
}

/// Download the whole change of a run's thread
///
/// It is the difference between the base and the thread's last commit, pushed or not.
#[utoipa::path(get, path = "/runs/{id}/patch", tag = "runs", params(ThreadParam),
    responses((status = OK, description = "A patch in git's form", body = String, content_type = "text/plain")))]
async fn download_thread_patch(
    caller: Caller,
    Path(ThreadParam { id }): Path<ThreadParam>,
) -> Result<Response, Problem> {
    let patch = caller.call(move |engine| engine.review().patch(&id)).await?;
    Ok((attachment("thread.patch", "text/plain; charset=utf-8"), patch).into_response())
}
