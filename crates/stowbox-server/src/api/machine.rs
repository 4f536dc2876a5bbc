//! Routes about the server's own machine: installed agents, `doctor` and the sweeper.

use serde::{Deserialize, Serialize};
use stowbox_engine::{AgentKind, AgentListing, Check, Page, Paging, Sweep};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(list_agents))
        .routes(routes!(install_agent))
        .routes(routes!(doctor))
        .routes(routes!(sweep))
}

/// List the agents, with their pinned and installed versions
#[utoipa::path(get, path = "/agents", tag = "server", params(Paging),
    responses((status = OK, description = "A page of them", body = Page<AgentListing>)))]
async fn list_agents(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<AgentListing>>, Problem> {
    caller
        .call(move |engine| paging.of(engine.agents().list()?, |agent| agent.name.to_string()))
        .await
        .map(Json)
}

/// Which version of an agent to install.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AgentVersion {
    /// The default is the version that a run would use.
    version: Option<String>,
}

/// An installed agent.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct InstalledAgent {
    /// The agent.
    pub name: AgentKind,
    /// Its version.
    pub version: String,
}

/// Install an agent now, and not at its first run
#[utoipa::path(post, path = "/agents/{name}/install", tag = "server", params(("name" = AgentKind, Path)),
    request_body = AgentVersion, responses((status = OK, description = "It is there", body = InstalledAgent)))]
async fn install_agent(
    caller: Caller,
    Path(name): Path<AgentKind>,
    Json(AgentVersion { version }): Json<AgentVersion>,
) -> Result<Json<InstalledAgent>, Problem> {
    let installed =
        caller.call(move |engine| engine.agents().install(name, version, &|_| {})).await;
    Ok(Json(InstalledAgent { name, version: installed.map_err(Problem::unprocessable)?.version }))
}

/// Check that the server's machine has what stowbox needs
#[utoipa::path(get, path = "/doctor", tag = "server", responses((status = OK, description = "Each need", body = Vec<Check>)))]
async fn doctor(caller: Caller) -> Result<Json<Vec<Check>>, Problem> {
    caller.call(|engine| engine.host().doctor()).await.map(Json)
}

/// Finish the runs of dead keepers, retry deliveries, and delete what has expired
#[utoipa::path(post, path = "/sweep", tag = "server", responses((status = OK, description = "What was done", body = Sweep)))]
async fn sweep(caller: Caller) -> Result<Json<Sweep>, Problem> {
    caller.call(|engine| engine.sweeper().sweep(&|_| {})).await.map(Json)
}
