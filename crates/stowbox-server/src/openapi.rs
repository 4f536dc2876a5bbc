//! The parts of the OpenAPI document that no single route declares.

use serde_json::{Value, json};
use stowbox_engine::{AgentKind, Event};
use utoipa::{OpenApi, ToSchema};

use crate::problem::{self, Problem};

const OPEN_PATHS: [&str; 1] = ["/healthz"];

#[derive(OpenApi)]
#[openapi(
    info(title = "stowbox", description = "Sandboxes and durable workspaces for coding agents."),
    components(schemas(Problem, RunEvent))
)]
pub(crate) struct Base;

/// One event of a run's log: a line of `stowbox logs --json`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes server-sent events")]
struct RunEvent {
    #[serde(flatten)]
    content: RunEventContent,
    /// When it was logged.
    #[schema(format = DateTime)]
    time: String,
}

/// An agent's step, or a program's output.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes server-sent events")]
enum RunEventContent {
    Agent(Event),
    Output(OutputEvent),
}

/// Output of a run's job.
#[derive(ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(dead_code, reason = "it only describes server-sent events")]
enum OutputEvent {
    /// Standard output.
    Stdout { text: String },
    /// Standard error.
    Stderr { text: String },
    /// This many bytes were dropped, because the log was full.
    Cut { bytes: u64 },
}

/// Adds the agents' display names, and each operation's security scheme and error response.
pub(crate) fn complete(document: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(document);
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    document["components"]["schemas"]["AgentKind"]["x-enum-descriptions"] =
        json!(AgentKind::ALL.map(AgentKind::title));
    let failure = json!({
        "description": "The request failed",
        "content": {(problem::MEDIA_TYPE): {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        let operations = item.as_object_mut().into_iter().flatten().map(|(_, operation)| operation);
        for operation in operations.filter(|operation| operation.get("responses").is_some()) {
            operation["responses"]["default"] = failure.clone();
            if !OPEN_PATHS.contains(&path.as_str()) {
                operation["security"] = json!([{"token": []}]);
            }
        }
    }
    document
}
