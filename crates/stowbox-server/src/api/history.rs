//! A workspace's history: checkpoints, diffs, rewinds, forks and conversations.

use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use stowbox_engine::workspaces::{Change, Checkpoint, DiffRange, Summary, WorkspaceRef};
use stowbox_engine::{Conversation, Page, Paging, WorkspaceName};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::warnings::WithWarnings;
use super::workspaces::{Created, WorkspaceParam, created};
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;
use crate::transfer::{attachment, stream};

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(list_checkpoints, create_checkpoint))
        .routes(routes!(list_changes))
        .routes(routes!(download_patch))
        .routes(routes!(rewind_workspace))
        .routes(routes!(fork_workspace))
        .routes(routes!(list_sessions))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CheckpointFilter {
    /// Only the checkpoints that this run took.
    run: Option<String>,
    /// The sort order. The default is `oldest`.
    #[param(inline)]
    order: Option<SortOrder>,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum SortOrder {
    Oldest,
    Newest,
}

/// List a workspace's checkpoints
#[utoipa::path(get, path = "/workspaces/{name}/checkpoints", tag = "history", params(WorkspaceParam, CheckpointFilter, Paging),
    responses((status = OK, description = "A page", body = Page<Checkpoint>)))]
async fn list_checkpoints(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(CheckpointFilter { run, order }): Query<CheckpointFilter>,
    Query(paging): Query<Paging>,
) -> WithWarnings<Json<Page<Checkpoint>>> {
    caller
        .on_workspaces(move |_, workspaces| {
            let mut all = workspaces.history(&name)?;
            all.retain(|checkpoint| run.is_none() || checkpoint.labels.get("run") == run.as_ref());
            if order == Some(SortOrder::Newest) {
                all.reverse();
            }
            paging.in_order(all, |checkpoint| checkpoint.id.clone()).map(Json)
        })
        .await
}

/// A checkpoint to take.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewCheckpoint {
    /// A label for the checkpoint. A prune keeps checkpoints that have one.
    message: Option<String>,
}

/// Take a checkpoint
#[utoipa::path(post, path = "/workspaces/{name}/checkpoints", tag = "history", params(WorkspaceParam), request_body = NewCheckpoint,
    responses((status = CREATED, description = "The checkpoint", body = Checkpoint)))]
async fn create_checkpoint(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Json(NewCheckpoint { message }): Json<NewCheckpoint>,
) -> Created<Checkpoint> {
    let taken =
        caller.on_workspaces(move |_, workspaces| workspaces.checkpoint(&name, message.as_deref()));
    taken.await.map(created)
}

/// List the paths that differ between two states
///
/// Without `limit` or `cursor`, the list is whole.
#[utoipa::path(get, path = "/workspaces/{name}/diff", tag = "history", params(WorkspaceParam, DiffRange, Paging),
    responses((status = OK, description = "The changes", body = Page<Change>)))]
async fn list_changes(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(span): Query<DiffRange>,
    Query(paging): Query<Paging>,
) -> WithWarnings<Json<Page<Change>>> {
    caller
        .on_workspaces(move |_, workspaces| {
            let items = workspaces.compare(&name, &span)?.changes()?;
            if !paging.is_asked_for() {
                return Ok(Json(Page { items, next: None }));
            }
            // The cursor includes the status, since a path that changed its kind is listed twice.
            paging
                .in_order(items, |change| format!("{:?} {}", change.status, change.path.display()))
                .map(Json)
        })
        .await
}

/// Download the patch between two states
#[utoipa::path(get, path = "/workspaces/{name}/patch", tag = "history", params(WorkspaceParam, DiffRange),
    responses((status = OK, description = "A patch in git's form", body = String, content_type = "text/plain")))]
async fn download_patch(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(span): Query<DiffRange>,
) -> WithWarnings<Response> {
    let headers = attachment(&format!("{name}.patch"), "text/plain; charset=utf-8");
    let (warnings, difference) =
        caller.on_workspaces(move |_, workspaces| workspaces.compare(&name, &span)).await?;
    Ok((warnings, (headers, stream(move |out| difference.patch(out)).await?).into_response()))
}

/// The checkpoint to rewind to.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RewindRequest {
    /// The checkpoint's id, or a unique prefix of that.
    checkpoint: String,
    /// Also rewrite the host folder of a run with `dir`, except its `.git`.
    #[serde(default)]
    force: bool,
}

/// Take a workspace back to a checkpoint
///
/// The current state is saved first.
#[utoipa::path(post, path = "/workspaces/{name}/rewind", tag = "history", params(WorkspaceParam), request_body = RewindRequest,
    responses((status = OK, description = "The checkpoint that records the rewind", body = Checkpoint)))]
async fn rewind_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Json(RewindRequest { checkpoint, force }): Json<RewindRequest>,
) -> WithWarnings<Json<Checkpoint>> {
    caller
        .on_workspaces(move |_, workspaces| workspaces.rewind(&name, &checkpoint, force).map(Json))
        .await
}

/// A fork to make.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ForkRequest {
    name: WorkspaceName,
    /// The checkpoint to start from, in place of the present.
    checkpoint: Option<String>,
}

/// Start a new workspace from another
#[utoipa::path(post, path = "/workspaces/{name}/fork", tag = "history", params(WorkspaceParam), request_body = ForkRequest,
    responses((status = CREATED, description = "The new workspace", body = Summary)))]
async fn fork_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Json(fork): Json<ForkRequest>,
) -> Created<Summary> {
    let source = WorkspaceRef { workspace: name, checkpoint: fork.checkpoint };
    let made = caller.on_workspaces(move |_, workspaces| {
        workspaces.fork(&source, &fork.name)?;
        workspaces.summary(&fork.name)
    });
    made.await.map(created)
}

/// List the conversations that agents have had in a workspace
#[utoipa::path(get, path = "/workspaces/{name}/sessions", tag = "history", params(WorkspaceParam, Paging),
    responses((status = OK, description = "A page, oldest first", body = Page<Conversation>)))]
async fn list_sessions(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Conversation>>, Problem> {
    let page = caller.call(move |engine| {
        paging.in_order(engine.agents().conversations(&name)?, |it| it.id.clone())
    });
    page.await.map(Json)
}
