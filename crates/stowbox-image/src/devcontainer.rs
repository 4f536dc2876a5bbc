//! Reads the image and the variables from a `devcontainer.json`.

use std::collections::BTreeMap;

use jsonc_parser::ParseOptions;
use serde_json::Value;

use crate::error::{Error, Result};

const IGNORED_KEYS: [&str; 9] = [
    "features",
    "mounts",
    "onCreateCommand",
    "postAttachCommand",
    "postCreateCommand",
    "postStartCommand",
    "remoteEnv",
    "runArgs",
    "updateContentCommand",
];

/// The part of a `devcontainer.json` that is used.
#[derive(Debug, PartialEq, Eq)]
pub struct DevContainer {
    /// The image's name.
    pub image: String,
    /// `containerEnv`, without the values that refer to other variables.
    pub env: BTreeMap<String, String>,
    /// The keys and variables that would change the container, but are ignored.
    pub ignored: Vec<String>,
}

impl DevContainer {
    /// The paths at which a project may keep the file, in search order.
    pub const PATHS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

    /// Reads the JSON, with its comments and trailing commas, of the file called `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let file: Value = jsonc_parser::parse_to_serde_value(text, &ParseOptions::default())
            .map_err(|error| Error::invalid(name, error))?;
        let Some(image) = file["image"].as_str() else {
            let fault = "it names no `image`; build a Dockerfile with `stowbox image build`";
            return Err(Error::invalid(name, fault));
        };
        let is_given = |key: &&&str| match &file[**key] {
            Value::Object(table) => !table.is_empty(),
            Value::Array(list) => !list.is_empty(),
            value => !value.is_null(),
        };
        let mut ignored =
            Vec::from_iter(IGNORED_KEYS.iter().filter(is_given).map(ToString::to_string));
        let mut env = BTreeMap::new();
        for (name, value) in file["containerEnv"].as_object().into_iter().flatten() {
            match plain_value(name, value) {
                Some(value) => drop(env.insert(name.clone(), value)),
                None => ignored.push(format!("the variable {name:?}")),
            }
        }
        Ok(Self { image: image.trim().to_owned(), env, ignored })
    }
}

fn plain_value(name: &str, value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.replace("${containerWorkspaceFolder}", "/workspace"),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => return None,
    };
    let is_usable = !name.is_empty() && !name.contains(['=', '\0']) && !text.contains('\0');
    (is_usable && !text.contains("${")).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_ignored_is_named() {
        let text = r#"{"image": "a", "runArgs": ["-p"], "mounts": [],
            "containerEnv": {"JOBS": 2, "CI": true, "MINE": "${localEnv:HOME}"}}"#;
        let DevContainer { env, ignored, .. } = DevContainer::parse("file", text).unwrap();
        assert_eq!(env, [("CI".into(), "true".into()), ("JOBS".into(), "2".into())].into());
        assert_eq!(ignored, ["runArgs", "the variable \"MINE\""]);
    }
}
