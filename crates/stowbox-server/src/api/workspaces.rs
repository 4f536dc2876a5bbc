//! Making, listing, removing, syncing and checking workspaces.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use stowbox_engine::workspaces::{
    ImportSource, Pruned, Summary, SyncReport, Verified, WorkspaceRef,
};
use stowbox_engine::{Page, Paging, WorkspaceName};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::warnings::{Warnings, WithWarnings};
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;
use crate::transfer::{Upload, attachment, stream};

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(list_workspaces, create_workspace))
        .routes(routes!(get_workspace, delete_workspace))
        .routes(routes!(import_workspace))
        .routes(routes!(export_workspace))
        .routes(routes!(sync_workspace))
        .routes(routes!(prune_workspace))
        .routes(routes!(verify_workspace))
        .routes(routes!(prune_store))
        .routes(routes!(verify_store))
}

/// Any bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes bodies")]
pub(super) struct Binary(Vec<u8>);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct WorkspaceParam {
    /// The workspace.
    #[param(value_type = String)]
    pub(super) name: WorkspaceName,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct CheckpointQuery {
    /// The checkpoint to read, in place of the present.
    pub(super) at: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ProjectQuery {
    /// The project. A token that is bound to one need not name it.
    pub(super) project: Option<String>,
}

/// The 201 response of a workspace call, with its warnings.
pub(super) type Created<T> = Result<(StatusCode, Warnings, Json<T>), Problem>;

pub(super) fn created<T>((warnings, made): (Warnings, T)) -> (StatusCode, Warnings, Json<T>) {
    (StatusCode::CREATED, warnings, Json(made))
}

/// List workspaces
#[utoipa::path(get, path = "/workspaces", tag = "workspaces", params(ProjectQuery, Paging),
    responses((status = OK, description = "A page, by name", body = Page<Summary>)))]
async fn list_workspaces(
    caller: Caller,
    Query(ProjectQuery { project }): Query<ProjectQuery>,
    Query(paging): Query<Paging>,
) -> WithWarnings<Json<Page<Summary>>> {
    caller
        .on_workspaces(move |engine, workspaces| {
            let (project, mut all) =
                (engine.projects().resolve(project.as_deref())?, workspaces.list()?);
            all.retain(|workspace| project.is_none() || workspace.project == project);
            paging.of(all, |workspace| workspace.name.to_string()).map(Json)
        })
        .await
}

/// A workspace to make.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewWorkspace {
    name: WorkspaceName,
    /// The project that it belongs to.
    project: Option<String>,
    /// A folder or an archive on the server to copy in. It must be under `server.allow_paths`.
    #[schema(value_type = Option<String>)]
    from: Option<PathBuf>,
    /// Save and upload what the host folder's git ignores, too.
    #[serde(default)]
    upload_ignored: bool,
}

/// Make a workspace
#[utoipa::path(post, path = "/workspaces", tag = "workspaces", request_body = NewWorkspace,
    responses((status = CREATED, description = "The workspace", body = Summary)))]
async fn create_workspace(caller: Caller, Json(new): Json<NewWorkspace>) -> Created<Summary> {
    let made = caller.on_workspaces(move |_, workspaces| {
        workspaces.create_in(
            new.project.as_deref(),
            &new.name,
            new.from.as_deref().into(),
            new.upload_ignored,
        )
    });
    made.await.map(created)
}

/// Make a workspace from an archive
#[utoipa::path(post, path = "/workspaces/{name}/import", tag = "workspaces", params(WorkspaceParam, ProjectQuery),
    request_body(description = "A tar, tar.gz or zip file, or an export", content = Binary,
        content_type = "application/octet-stream"),
    responses((status = CREATED, description = "The workspace", body = Summary)))]
async fn import_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(ProjectQuery { project }): Query<ProjectQuery>,
    body: Body,
) -> Created<Summary> {
    let upload = Upload::new(body);
    let made = caller.on_workspaces(move |_, workspaces| {
        let (length, mut archive) = (upload.length, upload.reader());
        workspaces.create_in(
            project.as_deref(),
            &name,
            ImportSource::Upload(&mut archive, length),
            false,
        )
    });
    made.await.map(created)
}

/// Describe a workspace
#[utoipa::path(get, path = "/workspaces/{name}", tag = "workspaces", params(WorkspaceParam),
    responses((status = OK, description = "The workspace", body = Summary)))]
async fn get_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
) -> WithWarnings<Json<Summary>> {
    caller.on_workspaces(move |_, workspaces| workspaces.summary(&name).map(Json)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ForceQuery {
    /// Stop its sandbox, and discard work that is not delivered.
    #[serde(default)]
    force: bool,
}

/// Delete a workspace and its checkpoints
#[utoipa::path(delete, path = "/workspaces/{name}", tag = "workspaces", params(WorkspaceParam, ForceQuery),
    responses((status = OK, description = "It is gone", body = Deleted)))]
async fn delete_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(ForceQuery { force }): Query<ForceQuery>,
) -> WithWarnings<Json<Deleted>> {
    let deleted = Json(Deleted { name: name.to_string() });
    caller
        .on_workspaces(move |_, workspaces| workspaces.remove(&name, force).map(|()| deleted))
        .await
}

/// The thing that was deleted.
#[derive(Serialize, ToSchema)]
pub(super) struct Deleted {
    /// Its name.
    pub(super) name: String,
}

/// Download a whole workspace
#[utoipa::path(get, path = "/workspaces/{name}/export", tag = "workspaces", params(WorkspaceParam, CheckpointQuery),
    responses((status = OK, description = "A tar with the top folders `project`, `home` and `data`",
        body = Binary, content_type = "application/x-tar")))]
async fn export_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Query(CheckpointQuery { at }): Query<CheckpointQuery>,
) -> WithWarnings<Response> {
    let headers = attachment(&format!("{name}.tar"), "application/x-tar");
    let reference = WorkspaceRef { workspace: name, checkpoint: at };
    let (warnings, archive) =
        caller.on_workspaces(move |_, workspaces| workspaces.export(&reference)).await?;
    Ok((warnings, (headers, stream(move |out| archive.write_to(out)).await?).into_response()))
}

/// The other side of a sync.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SyncRequest {
    /// A folder under `server.allow_paths`, or a bucket prefix under `server.allow_buckets`.
    place: String,
    /// Save and upload what the host folder's git ignores, too.
    #[serde(default)]
    upload_ignored: bool,
}

/// Sync a workspace's project once, both ways
#[utoipa::path(post, path = "/workspaces/{name}/sync", tag = "workspaces", params(WorkspaceParam), request_body = SyncRequest,
    responses((status = OK, description = "What was carried over", body = SyncReport)))]
async fn sync_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Json(SyncRequest { place, upload_ignored }): Json<SyncRequest>,
) -> WithWarnings<Json<SyncReport>> {
    caller
        .on_workspaces(move |_, workspaces| {
            workspaces.sync(&name, &place, upload_ignored).map(Json)
        })
        .await
        .map_err(Problem::unprocessable)
}

/// The options of a prune.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PruneRequest {
    /// Keep only so many of the newest checkpoints, in place of the default retention.
    #[schema(value_type = Option<u64>, minimum = 1)]
    keep_last: Option<NonZeroUsize>,
}

impl PruneRequest {
    async fn run(self, caller: Caller, name: Option<WorkspaceName>) -> WithWarnings<Json<Pruned>> {
        caller
            .on_workspaces(move |_, workspaces| {
                workspaces.prune(name.as_ref(), self.keep_last).map(Json)
            })
            .await
    }
}

/// Drop a workspace's old checkpoints
#[utoipa::path(post, path = "/workspaces/{name}/prune", tag = "workspaces", params(WorkspaceParam), request_body = PruneRequest,
    responses((status = OK, description = "What was freed", body = Pruned)))]
async fn prune_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Json(request): Json<PruneRequest>,
) -> WithWarnings<Json<Pruned>> {
    request.run(caller, Some(name)).await
}

/// Drop the old checkpoints of all workspaces
#[utoipa::path(post, path = "/store/prune", tag = "workspaces", request_body = PruneRequest,
    responses((status = OK, description = "What was freed", body = Pruned)))]
async fn prune_store(
    caller: Caller,
    Json(request): Json<PruneRequest>,
) -> WithWarnings<Json<Pruned>> {
    request.run(caller, None).await
}

/// The options of a verification.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct VerifyRequest {
    /// Replace a damaged pack with the intact copy from the store or this machine.
    #[serde(default)]
    repair: bool,
}

impl VerifyRequest {
    async fn run(
        self,
        caller: Caller,
        name: Option<WorkspaceName>,
    ) -> WithWarnings<Json<Verified>> {
        caller
            .on_workspaces(move |_, workspaces| {
                workspaces.verify(name.as_ref(), self.repair).map(Json)
            })
            .await
    }
}

/// Read every checkpoint of a workspace
#[utoipa::path(post, path = "/workspaces/{name}/verify", tag = "workspaces", params(WorkspaceParam), request_body = VerifyRequest,
    responses((status = OK, description = "What is damaged", body = Verified)))]
async fn verify_workspace(
    caller: Caller,
    Path(WorkspaceParam { name }): Path<WorkspaceParam>,
    Json(request): Json<VerifyRequest>,
) -> WithWarnings<Json<Verified>> {
    request.run(caller, Some(name)).await
}

/// Read every checkpoint of all workspaces
#[utoipa::path(post, path = "/store/verify", tag = "workspaces", request_body = VerifyRequest,
    responses((status = OK, description = "What is damaged", body = Verified)))]
async fn verify_store(
    caller: Caller,
    Json(request): Json<VerifyRequest>,
) -> WithWarnings<Json<Verified>> {
    request.run(caller, None).await
}
