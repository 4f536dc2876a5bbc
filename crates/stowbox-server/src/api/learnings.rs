//! Learnings: notes that agents and people propose for later runs, and their review.

use axum::http::StatusCode;
use serde::Deserialize;
use stowbox_engine::learnings::{Learning, Review};
use stowbox_engine::{Page, Paging};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::secrets::ProjectScope;
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(list_learnings, create_learning))
        .routes(routes!(approve_learning))
        .routes(routes!(reject_learning))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LearningFilter {
    /// Only the learnings in this state.
    #[param(inline)]
    state: Option<Review>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct LearningParam {
    /// The learning's id, or a unique prefix of that.
    id: String,
}

/// List learnings
#[utoipa::path(get, path = "/learnings", tag = "learnings", params(ProjectScope, LearningFilter, Paging),
    responses((status = OK, description = "A page, oldest first", body = Page<Learning>)))]
async fn list_learnings(
    caller: Caller,
    Query(scope): Query<ProjectScope>,
    Query(LearningFilter { state }): Query<LearningFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Learning>>, Problem> {
    caller
        .call(move |engine| {
            let mut all = match scope.is_unfiltered()? {
                true => engine.learnings().list_all()?,
                false => engine.learnings().list(scope.project.as_deref())?,
            };
            all.retain(|learning| state.is_none_or(|state| learning.state == state));
            paging
                .of(all, |it| format!("{:020}-{}", it.created_at.as_microsecond(), it.id))
                .map(Json)
        })
        .await
}

/// A learning to propose.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLearning {
    /// The fact, in Markdown.
    text: String,
    /// The project whose runs it is for. By default, the token's.
    project: Option<String>,
}

/// Propose a learning
#[utoipa::path(post, path = "/learnings", tag = "learnings", request_body = NewLearning,
    responses((status = CREATED, description = "The learning", body = Learning)))]
async fn create_learning(
    caller: Caller,
    Json(new): Json<NewLearning>,
) -> Result<(StatusCode, Json<Learning>), Problem> {
    let learning = caller
        .call(move |engine| engine.learnings().add(new.project.as_deref(), &new.text))
        .await?;
    Ok((StatusCode::CREATED, Json(learning)))
}

/// Give a learning to its project's later runs
#[utoipa::path(post, path = "/learnings/{id}/approve", tag = "learnings", params(LearningParam),
    responses((status = OK, description = "The learning", body = Learning)))]
async fn approve_learning(
    caller: Caller,
    Path(LearningParam { id }): Path<LearningParam>,
) -> Result<Json<Learning>, Problem> {
    caller.call(move |engine| engine.learnings().review(&id, Review::Approved)).await.map(Json)
}

/// Keep a learning from later runs
#[utoipa::path(post, path = "/learnings/{id}/reject", tag = "learnings", params(LearningParam),
    responses((status = OK, description = "The learning", body = Learning)))]
async fn reject_learning(
    caller: Caller,
    Path(LearningParam { id }): Path<LearningParam>,
) -> Result<Json<Learning>, Problem> {
    caller.call(move |engine| engine.learnings().review(&id, Review::Rejected)).await.map(Json)
}
