//! The JSON Schema of a settings file, for editors.

use serde_json::{Value, json};

use super::keys::{GROUPS, KEYS, Key, Shape};

/// Returns the JSON Schema of `stowbox.toml` and `config.toml`.
pub fn schema() -> Value {
    let mut root = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "stowbox settings",
        "type": "object",
        "additionalProperties": false,
    });
    for key in KEYS {
        match key.name.split_once('.') {
            Some((group, leaf)) => root["properties"][group]["properties"][leaf] = property(key),
            None => root["properties"][key.name] = property(key),
        }
    }
    for group in GROUPS {
        root["properties"][group]["type"] = "object".into();
        root["properties"][group]["additionalProperties"] = false.into();
    }
    root
}

fn property(key: &Key) -> Value {
    let text = json!({"type": "string", "minLength": 1});
    let texts = json!({"type": "array", "items": text});
    let scalars = json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}});
    let server = |required: &str, properties: Value| json!({"type": "object", "required": [required], "properties": properties, "additionalProperties": false});
    let mut property = match key.shape {
        Shape::Text
        | Shape::Command
        | Shape::Image
        | Shape::SigningKey
        | Shape::Path
        | Shape::Location
        | Shape::Repository => text,
        Shape::Choice(names) => json!({"enum": names}),
        Shape::Duration => json!({"type": ["string", "number"]}),
        Shape::Count(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::Number => json!({"type": "number"}),
        Shape::Texts | Shape::Paths => texts,
        Shape::Setup => json!({"oneOf": [{"enum": ["auto", "none"]}, texts]}),
        Shape::Variables => scalars,
        Shape::Anything => json!({"type": "object"}),
        Shape::Servers => {
            let args = json!({"type": "array", "items": {"type": "string"}});
            json!({"type": "object", "additionalProperties": {"oneOf": [
                server("command", json!({"command": text, "args": args, "env": scalars})),
                server("url", json!({"url": text, "headers": scalars})),
            ]}})
        }
    };
    property["description"] = key.about.into();
    if let Some(default) = key.default() {
        property["default"] = default;
    }
    property
}
