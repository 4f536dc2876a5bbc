//! Routes that need a running sandbox: its whole file system, its ports and its proxy.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use stowbox_engine::sandbox::{OpError, OpErrorKind, in_project};
use stowbox_engine::{Cannot, Error, ErrorKind};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::workspaces::Binary;
use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;
use crate::transfer::{Upload, attachment, stream};

const RAW_PROTOCOL: &str = "tcp";

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(read_inside, write_inside))
        .routes(routes!(open_port))
        .routes(routes!(replace_network))
        .routes(routes!(lend_secret))
}

/// Maps a stopped sandbox to 409, so that 404 always means a missing file.
pub(super) fn to_error(fault: OpError) -> Error {
    match fault.kind {
        OpErrorKind::Gone => Error::new(ErrorKind::Conflict, fault),
        _ => fault.into(),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PathQuery {
    /// Any path inside. A relative one is under `/workspace`.
    path: String,
}

/// Read a file as the sandbox's user sees it
#[utoipa::path(get, path = "/sandboxes/{id}/files", tag = "sandboxes", params(("id" = String, Path), PathQuery),
    responses((status = OK, description = "Its bytes", content_type = "application/octet-stream", body = Binary)))]
async fn read_inside(
    caller: Caller,
    Path(id): Path<String>,
    Query(PathQuery { path }): Query<PathQuery>,
) -> Result<Response, Problem> {
    let headers =
        attachment(path.rsplit('/').next().unwrap_or_default(), "application/octet-stream");
    let body = stream(move |out| {
        let files = caller.engine().sandboxes().open(&id)?.files(None);
        let mut chunks = files.and_then(|files| files.read(in_project(&path))).map_err(to_error)?;
        chunks
            .try_for_each(|chunk| out.write_all(&chunk.map_err(to_error)?).cannot("send the file"))
    });
    Ok((headers, body.await.map_err(|error| Problem::from(error).unprocessable())?).into_response())
}

/// Write a file and its parents as the sandbox's user, with no checkpoint
#[utoipa::path(put, path = "/sandboxes/{id}/files", tag = "sandboxes", params(("id" = String, Path), PathQuery),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = NO_CONTENT, description = "It is written")))]
async fn write_inside(
    caller: Caller,
    Path(id): Path<String>,
    Query(PathQuery { path }): Query<PathQuery>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let upload = Upload::new(body);
    let written = caller.call(move |engine| {
        let mut files = engine.sandboxes().open(&id)?.files(None).map_err(to_error)?;
        files.write(in_project(&path), Default::default(), upload.reader()).map_err(to_error)
    });
    written.await.map(|_| StatusCode::NO_CONTENT).map_err(Problem::unprocessable)
}

/// Connect to a port inside
///
/// Send `Connection: Upgrade` and `Upgrade: tcp`. After the answer, the connection carries plain bytes.
#[utoipa::path(get, path = "/sandboxes/{id}/ports/{port}", tag = "sandboxes",
    params(("id" = String, Path), ("port" = u16, Path)),
    responses((status = SWITCHING_PROTOCOLS, description = "The connection")))]
async fn open_port(
    caller: Caller,
    Path((id, port)): Path<(String, u16)>,
    request: Request,
) -> Result<Response, Problem> {
    caller.engine().principal().check_may_write()?;
    let id = caller.call(move |engine| engine.runs().get(&id)).await?.id;
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != RAW_PROTOCOL) {
        return Err(Error::invalid("this route needs `Upgrade: tcp`").into());
    }
    let inside = caller.call(move |engine| engine.sandboxes().dial(id.as_str(), port)).await?;
    let inside =
        inside.set_nonblocking(true).and_then(|()| tokio::net::TcpStream::from_std(inside));
    let mut inside = inside.cannot("use the connection")?;
    tokio::spawn(async move {
        let Ok(outside) = hyper::upgrade::on(request).await else { return };
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(outside), &mut inside).await;
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, RAW_PROTOCOL)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// The hosts that a sandbox may reach, besides those of its secrets.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewNetwork {
    /// Each is `HOST[:PORT]`, `*.DOMAIN` or `public`.
    allow: Vec<String>,
}

/// Replace the hosts that a running sandbox may reach
#[utoipa::path(put, path = "/sandboxes/{id}/network", tag = "sandboxes", params(("id" = String, Path)),
    request_body = NewNetwork, responses((status = NO_CONTENT, description = "The new rules hold")))]
async fn replace_network(
    caller: Caller,
    Path(id): Path<String>,
    Json(NewNetwork { allow }): Json<NewNetwork>,
) -> Result<StatusCode, Problem> {
    let replaced = caller.call(move |engine| {
        let rules = allow.iter().map(|rule| rule.parse().map_err(Error::invalid));
        engine.sandboxes().open(&id)?.allow_only(rules.collect::<Result<_, _>>()?)
    });
    replaced.await.map(|()| StatusCode::NO_CONTENT).map_err(Problem::unprocessable)
}

/// A secret for one sandbox, which is never stored.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Loan)]
struct NewSandboxSecret {
    /// The secret's value.
    value: String,
    /// A URL of the one host that gets the secret. That host becomes reachable.
    url: String,
    /// Whether this is a model's key. Such a key is added only to inference requests, and URLs that
    /// those ask the provider to fetch must pass the sandbox's network rules.
    #[serde(default)]
    model_key: bool,
}

/// The placeholder that the sandbox uses in place of a secret.
#[derive(Serialize, ToSchema)]
#[schema(as = StandIn)]
struct Placeholder {
    /// The proxy swaps this for the value in the headers of requests to the secret's host.
    placeholder: String,
}

/// Give a running sandbox a secret whose value stays outside it
#[utoipa::path(put, path = "/sandboxes/{id}/secrets/{name}", tag = "sandboxes",
    params(("id" = String, Path), ("name" = String, Path)),
    request_body = NewSandboxSecret, responses((status = OK, description = "What to use in its place", body = Placeholder)))]
async fn lend_secret(
    caller: Caller,
    Path((id, name)): Path<(String, String)>,
    Json(NewSandboxSecret { value, url, model_key }): Json<NewSandboxSecret>,
) -> Result<Json<Placeholder>, Problem> {
    let placeholder = caller.call(move |engine| {
        engine.sandboxes().open(&id)?.broker_secret(name, value, &url, model_key)
    });
    Ok(Json(Placeholder { placeholder: placeholder.await.map_err(Problem::unprocessable)? }))
}
