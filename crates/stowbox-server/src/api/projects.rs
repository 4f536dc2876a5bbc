//! Stored projects.

use serde::Deserialize;
use serde_json::Value;
use stowbox_engine::projects::{Definition, Project, ProjectSummary};
use stowbox_engine::{Page, Paging};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::workspaces::Deleted;
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new().routes(routes!(list_projects)).routes(routes!(
        get_project,
        put_project,
        patch_project,
        delete_project
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ProjectParam {
    /// The project.
    name: String,
}

/// List projects
#[utoipa::path(get, path = "/projects", tag = "projects", params(Paging),
    responses((status = OK, description = "A page, by name", body = Page<ProjectSummary>)))]
async fn list_projects(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ProjectSummary>>, Problem> {
    caller
        .call(move |engine| paging.of(engine.projects().list()?, |it| it.name.clone()))
        .await
        .map(Json)
}

/// Read a project
#[utoipa::path(get, path = "/projects/{name}", tag = "projects", params(ProjectParam),
    responses((status = OK, description = "The project", body = Project)))]
async fn get_project(
    caller: Caller,
    Path(ProjectParam { name }): Path<ProjectParam>,
) -> Result<Json<Project>, Problem> {
    caller.call(move |engine| engine.projects().get(&name)).await.map(Json)
}

/// Store a project
///
/// A skill, command or script that does not say whether it is on stays as it was.
#[utoipa::path(put, path = "/projects/{name}", tag = "projects", params(ProjectParam), request_body = Definition,
    responses((status = OK, description = "The project as it is stored", body = Project)))]
async fn put_project(
    caller: Caller,
    Path(ProjectParam { name }): Path<ProjectParam>,
    Json(document): Json<Value>,
) -> Result<Json<Project>, Problem> {
    let stored =
        caller.call(move |engine| engine.projects().put(&name, Definition::from_json(document)?));
    stored.await.map(Json)
}

/// Change a project
#[utoipa::path(patch, path = "/projects/{name}", tag = "projects", params(ProjectParam),
    request_body(description = "A JSON merge patch (RFC 7386)",
        content((Object = "application/json"), (Object = "application/merge-patch+json"))),
    responses((status = OK, description = "The project as it is stored", body = Project)))]
async fn patch_project(
    caller: Caller,
    Path(ProjectParam { name }): Path<ProjectParam>,
    Json(document): Json<Value>,
) -> Result<Json<Project>, Problem> {
    caller.call(move |engine| engine.projects().patch(&name, &document)).await.map(Json)
}

/// Delete a project
///
/// Its secrets, learnings and workspaces stay.
#[utoipa::path(delete, path = "/projects/{name}", tag = "projects", params(ProjectParam),
    responses((status = OK, description = "It is gone", body = Deleted)))]
async fn delete_project(
    caller: Caller,
    Path(ProjectParam { name }): Path<ProjectParam>,
) -> Result<Json<Deleted>, Problem> {
    caller
        .call(move |engine| engine.projects().remove(&name).map(|()| Json(Deleted { name })))
        .await
}
