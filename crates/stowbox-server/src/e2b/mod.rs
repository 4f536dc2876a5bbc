//! The E2B API: its control plane, the daemon that its SDKs expect in each sandbox, and volumes.
//!
//! These routes only translate: the logic and the access rules are in the engine's
//! [`e2b`](stowbox_engine::e2b) and [`sandbox`](stowbox_engine::sandbox). The routes keep no
//! state, so any server can answer for any sandbox.

mod access;
mod address;
mod connect;
mod error;
mod filesystem;
mod handler;
mod models;
mod ports;
mod processes;
mod sandboxes;
mod transfers;
mod volumes;

use axum::Router;
use axum::middleware::map_response;
use axum::routing::any;
use stowbox_engine::server::Authenticator;

pub(crate) use ports::{SandboxRouter, route_by_host};

use crate::state::Server;
use error::{E2bError, E2bResult};
use handler::{Reply, blocking};

/// Returns the routes, whose paths start at the server's root.
pub(crate) fn routes(auth: Authenticator) -> Router<Server> {
    let templates = any(async || E2bError::unsupported("building templates", "Build an image."));
    let secrets = any(async || E2bError::unsupported("E2B's secrets", "Use `stowbox secret set`."));
    sandboxes::routes()
        .merge(volumes::routes())
        .route("/templates", templates.clone())
        .route("/v2/templates", templates.clone())
        .route("/v2/templates/{*rest}", templates.clone())
        .route("/v3/{*rest}", templates)
        .route("/secrets", secrets.clone())
        .route("/secrets/{*rest}", secrets)
        .layer(map_response(error::as_json))
        .with_state(auth.clone())
        .merge(daemon(auth))
}

fn daemon<S>(auth: Authenticator) -> Router<S> {
    let routes = processes::routes().merge(filesystem::routes()).merge(transfers::routes());
    routes.layer(map_response(error::as_json)).with_state(auth)
}
