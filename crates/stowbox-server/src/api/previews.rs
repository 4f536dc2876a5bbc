//! Links to ports inside sandboxes.

use axum::http::{HeaderMap, StatusCode, Uri};
use stowbox_engine::server::{Preview, PreviewRequest};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path};
use crate::guard::authority_of;
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new().routes(routes!(create_preview))
}

/// Get a link to a port inside a sandbox
///
/// It serves HTTP and WebSockets on an origin of its own, until it expires or your token is revoked.
#[utoipa::path(post, path = "/sandboxes/{id}/previews", tag = "sandboxes", params(("id" = String, Path)),
    request_body = PreviewRequest, responses((status = CREATED, description = "The link", body = Preview)))]
async fn create_preview(
    caller: Caller,
    Path(id): Path<String>,
    (uri, headers): (Uri, HeaderMap),
    Json(request): Json<PreviewRequest>,
) -> Result<(StatusCode, Json<Preview>), Problem> {
    let port = authority_of(&uri, &headers).and_then(|host| host.port_u16());
    let preview =
        caller.call(move |engine| engine.previews().create(&id, &request, port.unwrap_or(80)));
    Ok((StatusCode::CREATED, Json(preview.await?)))
}
