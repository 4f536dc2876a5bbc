//! The REST API. Each handler makes one engine call for its caller.

mod attempts;
mod commands;
mod containers;
mod events;
pub(crate) mod files;
mod history;
mod images;
mod inside;
mod learnings;
pub(crate) mod machine;
pub(crate) mod mail;
mod previews;
mod processes;
mod projects;
mod review;
mod runs;
mod sandboxes;
mod secrets;
mod tokens;
mod warnings;
mod workspaces;

use utoipa_axum::router::OpenApiRouter;

use crate::state::Server;

pub(crate) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .merge(commands::routes())
        .merge(containers::routes())
        .merge(events::routes())
        .merge(files::routes())
        .merge(history::routes())
        .merge(inside::routes())
        .merge(learnings::routes())
        .merge(images::routes())
        .merge(machine::routes())
        .merge(processes::routes())
        .merge(projects::routes())
        .merge(previews::routes())
        .merge(mail::routes())
        .merge(runs::routes())
        .merge(review::routes())
        .merge(attempts::routes())
        .merge(sandboxes::routes())
        .merge(secrets::routes())
        .merge(tokens::routes())
        .merge(workspaces::routes())
}
