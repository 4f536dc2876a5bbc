//! The Files API: the files of a container, whether it runs or has stopped.

mod conditions;
mod read;
mod target;
mod write;

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::read::FileList;

use crate::state::Server;
use target::{ContainerParam, FileTarget};

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(read::list_files, write::put_file, write::delete_file))
        .routes(routes!(read::download_file))
        .routes(routes!(read::download_folder))
        .routes(routes!(write::change_files))
}
