//! Puts every route of the server on one port.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{from_fn_with_state, map_request};
use axum::routing::get;
use stowbox_engine::{Error, ErrorKind, Principal};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::blocking;
use crate::extract::MAX_BODY_BYTES;
use crate::problem::Problem;
use crate::state::Server;
use crate::{api, dashboard, drain, e2b, guard, observe, openapi, preview, revocation};

pub(crate) fn router(server: &Server) -> Router {
    let (documented, document) = OpenApiRouter::with_openapi(openapi::Base::openapi())
        .nest(crate::wire::API_PREFIX, api::routes())
        .routes(routes!(get_health))
        .routes(routes!(observe::get_metrics))
        .split_for_parts();
    let document = Bytes::from(openapi::complete(&document).to_string());
    let document = ([(header::CONTENT_TYPE, "application/json")], document);

    let rest = documented.route("/openapi.json", get(move || std::future::ready(document.clone())));
    let with_fallbacks =
        |routes: Router<Server>| routes.fallback(no_route).method_not_allowed_fallback(no_method);
    let guarded = |routes: Router<Server>| {
        routes
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(from_fn_with_state(server.clone(), guard::guard))
    };
    let served = |routes: Router<Server>| -> Router {
        routes
            .layer(from_fn_with_state(server.clone(), observe::observe))
            .layer(map_request(drain::drain_on_drop))
            .with_state(server.clone())
    };
    let grants = from_fn_with_state(server.tokens_in_use.clone(), revocation::attach_grant);
    // A private server has only the REST API: the rest accepts stored tokens or signatures.
    if server.private.is_some() {
        return served(guarded(with_fallbacks(rest))).layer(grants);
    }

    let auth = &server.auth;
    let own = with_fallbacks(rest.merge(api::mail::webhook()).merge(dashboard::routes()));
    let all = guarded(own.merge(e2b::routes(auth.clone())))
        .layer(from_fn_with_state(e2b::SandboxRouter::new(auth.clone()), e2b::route_by_host));
    preview::wrap(served(all), auth.clone()).layer(grants)
}

/// Say whether the server can reach its database
#[utoipa::path(get, path = "/healthz", tag = "server", responses((status = OK, description = "It can", body = String)))]
async fn get_health(State(server): State<Server>) -> Result<&'static str, Problem> {
    let engine = server.auth.engine_for(Principal::Server);
    match blocking(move || engine.runs().count_unfinished()).await {
        Ok(_) => Ok("ok\n"),
        Err(error) => {
            // This route needs no token, so the cause goes only to the log.
            tracing::error!("{error}");
            Err(Error::new(ErrorKind::Temporary, "the database does not answer").into())
        }
    }
}

async fn no_route(uri: Uri) -> Problem {
    let error = Error::new(ErrorKind::NotFound, format_args!("there is no route {}", uri.path()));
    error.with_hint("/openapi.json lists the routes.").into()
}

async fn no_method(method: Method) -> Problem {
    Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        Error::invalid(format_args!("this route has no {method}")),
    )
}
