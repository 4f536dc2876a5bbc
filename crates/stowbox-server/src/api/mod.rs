//! The REST API. Each handler makes one engine call for its caller.

mod commands;
mod events;
pub(crate) mod machine;
mod runs;
mod sandboxes;
mod tokens;

use utoipa_axum::router::OpenApiRouter;

use crate::Server;

pub(crate) const PREFIX: &str = "/api/v1";

pub(crate) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .merge(commands::routes())
        .merge(events::routes())
        .merge(machine::routes())
        .merge(runs::routes())
        .merge(sandboxes::routes())
        .merge(tokens::routes())
}
