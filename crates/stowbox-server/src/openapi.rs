//! The parts of the OpenAPI document that no single route declares.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::problem::{self, Problem};

const OPEN_PATHS: [&str; 1] = ["/healthz"];

#[derive(OpenApi)]
#[openapi(
    info(title = "stowbox", description = "Sandboxes and durable workspaces for coding agents."),
    components(schemas(Problem))
)]
pub(crate) struct Base;

/// Adds the security scheme and the error response to each operation.
pub(crate) fn complete(document: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(document);
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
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
