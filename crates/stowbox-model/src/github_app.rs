//! The settings of the GitHub App as which stowbox acts.

use std::path::PathBuf;

use stowbox_git::Remote;

/// The `[github_app]` table, which only the machine's own settings may have.
#[derive(Debug, Clone, Default)]
pub struct GitHubAppSettings {
    /// The App's id or client id.
    pub id: Option<String>,
    /// The file with its private key.
    pub key: Option<PathBuf>,
    /// The site on which it is registered, in place of github.com.
    pub url: Option<Remote>,
}
