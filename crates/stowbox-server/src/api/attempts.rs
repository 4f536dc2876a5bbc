//! Several attempts at one task.

use serde::{Deserialize, Serialize};
use stowbox_engine::{AgentKind, Attempts, Record, RunOptions, SessionControl, Variant};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::Json;
use crate::problem::Problem;
use crate::state::Server;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new().routes(routes!(run_attempts))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewAttempts {
    /// The run that each attempt makes. It needs a repository, and names no workspace.
    run: RunOptions,
    /// The number of attempts. The default is enough to use every agent and model.
    #[schema(minimum = 2, maximum = 16)]
    attempts: Option<u8>,
    /// The agents, taken in turn.
    #[serde(default)]
    agents: Vec<AgentKind>,
    /// The models, taken in turn.
    #[serde(default)]
    models: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct AttemptsResult {
    /// The attempt that was delivered, or the shared setup run if that failed.
    chosen: Record,
    /// Every attempt, in order.
    attempts: Vec<Record>,
}

/// Make several attempts at one task, and deliver the best
///
/// It returns when all have ended, and goes on if the caller leaves. Attempts do not queue.
#[utoipa::path(post, path = "/attempts", tag = "runs", request_body = NewAttempts,
    responses((status = OK, description = "How they ended", body = AttemptsResult)))]
async fn run_attempts(
    caller: Caller,
    Json(NewAttempts { run, attempts, agents, models }): Json<NewAttempts>,
) -> Result<Json<AttemptsResult>, Problem> {
    let ended = caller.call(move |engine| {
        let agent = run.agent.or(agents.first().copied());
        let request = engine.requests().for_run(RunOptions { agent, ..run })?;
        let variants = Variant::plan(&agents, &models, attempts)?;
        engine.runs().attempts(request, variants, &SessionControl::default(), &|_, _| {})
    });
    let Attempts { chosen, attempts } = ended.await.map_err(Problem::unprocessable)?;
    Ok(Json(AttemptsResult { chosen, attempts }))
}
