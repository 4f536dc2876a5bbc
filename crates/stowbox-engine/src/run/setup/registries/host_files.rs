//! Finds and reads the package managers' configuration files on the host.

use std::path::{Path, PathBuf};

use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::variables::Variables;
use stowbox_util::text::decode_lossy;

use crate::state::home::read_if_present;

pub(super) fn in_home(host: &Variables, relative: &str) -> Option<PathBuf> {
    Some(host.path("HOME")?.join(relative))
}

pub(super) fn in_config_home(host: &Variables, relative: &str) -> Option<PathBuf> {
    Some(host.path("XDG_CONFIG_HOME").or_else(|| in_home(host, ".config"))?.join(relative))
}

/// Reads one of the host's files. One that is missing is empty.
pub(super) fn read_text(path: Option<&Path>) -> Result<String> {
    let Some(path) = path else { return Ok(String::new()) };
    let bytes = read_if_present(path).cannot(format_args!("read {}", path.display()))?;
    Ok(decode_lossy(&bytes.unwrap_or_default()).into_owned())
}

pub(super) fn read_toml(path: Option<&Path>) -> Result<toml::Table> {
    let text = read_text(path)?;
    // The error's own text quotes the line, which may hold a token.
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let (path, line) = (path.unwrap_or(Path::new("")), before.split('\n').count());
        Error::invalid(format_args!("{}, line {line}: {}", path.display(), error.message()))
    })
}

/// Spells a name as it is spelt within a variable's.
pub(super) fn variable_name(name: &str) -> String {
    name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

pub(super) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}
