//! What a `devcontainer.json` says about its image.

use std::collections::BTreeMap;

use jsonc_parser::ParseOptions;
use serde_json::Value;

use crate::error::{Error, Result};

/// The part of a `devcontainer.json` that is used.
#[derive(Debug, PartialEq, Eq)]
pub struct DevContainer {
    /// The image that it names.
    pub image: String,
    /// Its `containerEnv`, but for values that draw on the host's variables.
    pub env: BTreeMap<String, String>,
    /// Its keys that would change the container, and are passed over.
    pub ignored: Vec<&'static str>,
}

impl DevContainer {
    /// Where a project keeps the file, in the order of looking.
    pub const PLACES: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

    /// Reads the JSON, with its comments and trailing commas, of the file called `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let file: Value = jsonc_parser::parse_to_serde_value(text, &ParseOptions::default())
            .map_err(|error| Error::invalid(name, error))?;
        let Some(image) = file["image"].as_str() else {
            let fault = "it names no `image`; build a Dockerfile with `stowbox image build`";
            return Err(Error::invalid(name, fault));
        };
        let variables = file["containerEnv"].as_object().into_iter().flatten();
        let plain = |(name, value): (&String, &Value)| {
            let value = value.as_str()?.replace("${containerWorkspaceFolder}", "/workspace");
            let is_usable =
                !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
            (is_usable && !value.contains("${")).then(|| (name.clone(), value))
        };
        let is_given = |key: &&str| {
            !file[key].is_null() && file[key].as_object().is_none_or(|table| !table.is_empty())
        };
        let ignored = ["features", "onCreateCommand", "postCreateCommand", "postStartCommand"];
        Ok(Self {
            image: image.trim().to_owned(),
            env: variables.filter_map(plain).collect(),
            ignored: ignored.into_iter().filter(is_given).collect(),
        })
    }
}
