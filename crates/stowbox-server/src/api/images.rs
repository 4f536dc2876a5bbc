//! The server's images, which all projects share.

use serde::Deserialize;
use stowbox_engine::images::{BuildRequest, ImageInfo, ImageObserver};
use stowbox_engine::{Page, Paging};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(list_images))
        .routes(routes!(pull_image))
        .routes(routes!(build_image))
        .routes(routes!(get_image, delete_image))
}

/// List the stored images
#[utoipa::path(get, path = "/images", tag = "images", params(Paging),
    responses((status = OK, description = "A page of them", body = Page<ImageInfo>)))]
async fn list_images(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ImageInfo>>, Problem> {
    caller
        .call(move |engine| paging.of(engine.images().list()?, |it| it.name.clone()))
        .await
        .map(Json)
}

/// The image to pull.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ImagePull {
    /// An image in a registry, or the path of an archive on the server.
    reference: String,
}

/// Fetch an image, or its newer version, and answer when it is stored
#[utoipa::path(post, path = "/images/pull", tag = "images", request_body = ImagePull,
    responses((status = OK, description = "The image", body = ImageInfo)))]
async fn pull_image(
    caller: Caller,
    Json(ImagePull { reference }): Json<ImagePull>,
) -> Result<Json<ImageInfo>, Problem> {
    let pulled = caller.call(move |engine| engine.images().pull(&reference, ImageObserver::SILENT));
    pulled.await.map(Json).map_err(Problem::unprocessable)
}

/// Build an image, and answer when it is stored
#[utoipa::path(post, path = "/images/build", tag = "images", request_body = BuildRequest,
    responses((status = OK, description = "The image", body = ImageInfo)))]
async fn build_image(
    caller: Caller,
    Json(request): Json<BuildRequest>,
) -> Result<Json<ImageInfo>, Problem> {
    let built = caller.call(move |engine| engine.images().build(&request, ImageObserver::SILENT));
    built.await.map(Json).map_err(Problem::unprocessable)
}

/// Describe a stored image
#[utoipa::path(get, path = "/images/{name}", tag = "images",
    params(("name" = String, Path, description = "Its name, with each `/` as `%2F`")),
    responses((status = OK, description = "The image", body = ImageInfo)))]
async fn get_image(caller: Caller, Path(name): Path<String>) -> Result<Json<ImageInfo>, Problem> {
    caller.call(move |engine| engine.images().get(&name)).await.map(Json)
}

/// Remove an image. Sandboxes that run on it go on
#[utoipa::path(delete, path = "/images/{name}", tag = "images",
    params(("name" = String, Path, description = "Its name, with each `/` as `%2F`")),
    responses((status = OK, description = "The image that was", body = ImageInfo)))]
async fn delete_image(
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<ImageInfo>, Problem> {
    caller.call(move |engine| engine.images().remove(&name)).await.map(Json)
}
