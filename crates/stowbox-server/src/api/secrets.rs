//! Stored secrets. No route returns a value.

use serde::Deserialize;
use stowbox_engine::secrets::SecretSummary;
use stowbox_engine::{Error, HostRule, Page, Paging, Result};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::warnings::{Warnings, WithWarnings};
use super::workspaces::ProjectQuery;
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new().routes(routes!(list_secrets)).routes(routes!(put_secret, delete_secret))
}

/// Limits a list of secrets or learnings to a project. By default, all that the token sees.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ProjectScope {
    /// Those for the runs of this project.
    pub(super) project: Option<String>,
    /// Those for the runs that name no project.
    #[serde(default)]
    global: bool,
}

impl ProjectScope {
    pub(super) fn is_unfiltered(&self) -> Result<bool> {
        if self.global && self.project.is_some() {
            return Err(Error::invalid("give `project` or `global`, not both"));
        }
        Ok(!self.global && self.project.is_none())
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct SecretParam {
    /// The variable that stands for the secret in a sandbox.
    name: String,
}

/// List secrets, without their values
#[utoipa::path(get, path = "/secrets", tag = "secrets", params(ProjectScope, Paging),
    responses((status = OK, description = "A page, by name", body = Page<SecretSummary>)))]
async fn list_secrets(
    caller: Caller,
    Query(scope): Query<ProjectScope>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<SecretSummary>>, Problem> {
    caller
        .call(move |engine| {
            let all = if scope.is_unfiltered()? {
                engine.secrets().list_all()
            } else {
                engine.secrets().list(scope.project.as_deref())
            };
            paging
                .of(all?, |it| format!("{} {}", it.name, it.project.as_deref().unwrap_or_default()))
                .map(Json)
        })
        .await
}

/// A secret to store. It has `hosts`, or else is `exposed`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    #[schema(format = Password)]
    value: String,
    /// The hosts that the proxy gives it to, each as `HOST[:PORT]` or `*.DOMAIN`.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    hosts: Vec<HostRule>,
    /// Put the value itself in the sandbox.
    #[serde(default)]
    exposed: bool,
    /// The one project that may use it. By default the token's, or else every project may.
    project: Option<String>,
}

/// Store a secret
#[utoipa::path(put, path = "/secrets/{name}", tag = "secrets", params(SecretParam), request_body = NewSecret,
    responses((status = OK, description = "All of it but its value", body = SecretSummary)))]
async fn put_secret(
    caller: Caller,
    Path(SecretParam { name }): Path<SecretParam>,
    Json(new): Json<NewSecret>,
) -> WithWarnings<Json<SecretSummary>> {
    caller
        .call(move |engine| {
            let project = engine.projects().resolve(new.project.as_deref())?;
            let secret = SecretSummary::new(&name, project.as_deref(), new.hosts, new.exposed)?;
            let warning = engine.secrets().set(&secret, &new.value.into())?;
            Ok((Warnings(warning.into_iter().collect()), Json(secret)))
        })
        .await
}

/// Delete a secret
#[utoipa::path(delete, path = "/secrets/{name}", tag = "secrets", params(SecretParam, ProjectQuery),
    responses((status = OK, description = "What was deleted", body = SecretSummary)))]
async fn delete_secret(
    caller: Caller,
    Path(SecretParam { name }): Path<SecretParam>,
    Query(ProjectQuery { project }): Query<ProjectQuery>,
) -> Result<Json<SecretSummary>, Problem> {
    caller.call(move |engine| engine.secrets().remove(project.as_deref(), &name)).await.map(Json)
}
