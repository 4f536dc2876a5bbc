//! The settings that point an agent at another provider.

use serde_json::Value;

/// A setting that points an agent at another provider.
pub(crate) enum Redirect {
    /// A switch, or a provider's name, as the user wrote it.
    Provider(String),
    /// A base URL, and the host's variable in which stowbox takes one.
    Url { url: String, variable: &'static str },
}

impl Redirect {
    /// Returns the redirect for a setting that holds a base URL, if it is set.
    pub(crate) fn url(setting: &Value, variable: &'static str) -> Option<Self> {
        let url = setting.as_str().map(str::trim).filter(|url| !url.is_empty())?;
        Some(Self::Url { url: url.trim_end_matches('/').into(), variable })
    }
}
