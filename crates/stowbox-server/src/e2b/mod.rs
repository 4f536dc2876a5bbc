//! The E2B API: its control plane, the daemon that its SDKs expect in each sandbox, and volumes.
//!
//! These routes only translate. What a sandbox is and who may do what is in the engine's
//! [`leases`](stowbox_engine::leases) and [`living`](stowbox_engine::living), and no request leaves
//! anything behind in the server, so any server can answer for any sandbox.

mod access;
mod connect;
mod filesystem;
mod models;
mod ports;
mod processes;
mod refusal;
mod sandboxes;
mod transfers;
mod volumes;

use axum::Router;
use axum::middleware::map_response;
use axum::routing::any;
use stowbox_engine::Engine;

pub(crate) use ports::{Doorman, divert};
use refusal::{Answer, Refusal};

use crate::Server;

/// Returns the routes, whose paths start at the server's root.
pub(crate) fn routes(engine: Engine) -> Router<Server> {
    let templates = any(async || Refusal::unsupported("building templates", "Build an image."));
    let secrets = any(async || Refusal::unsupported("E2B's secrets", "Use `stowbox secret set`."));
    sandboxes::routes()
        .merge(volumes::routes())
        .route("/templates", templates.clone())
        .route("/v2/templates", templates.clone())
        .route("/v2/templates/{*rest}", templates.clone())
        .route("/v3/{*rest}", templates)
        .route("/secrets", secrets.clone())
        .route("/secrets/{*rest}", secrets)
        .layer(map_response(refusal::as_json))
        .with_state(engine.clone())
        .merge(daemon(engine))
}

fn daemon<S>(engine: Engine) -> Router<S> {
    let routes = processes::routes().merge(filesystem::routes()).merge(transfers::routes());
    routes.layer(map_response(refusal::as_json)).with_state(engine)
}

/// Does work that may wait, away from the threads that serve requests.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Answer<T> + Send + 'static,
) -> Answer<T> {
    tokio::task::spawn_blocking(work).await.map_err(Refusal::failed)?
}
