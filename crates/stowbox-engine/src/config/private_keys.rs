//! Keeps the signing key and the GitHub App's key out of the folders that a sandbox is given.

use std::path::Path;

use stowbox_model::error::{Error, Result};
use stowbox_model::paths::real_path;
use stowbox_model::request::RunRequest;
use stowbox_model::variables::Variables;

use super::{github_app, request_paths};
use crate::state::home::Home;

/// Refuses a request whose sandbox could read its signing key, or the App's key that a caller with
/// `variables` in `cwd` has. Its paths must be resolved.
pub(crate) fn check_out_of_reach(
    request: &RunRequest,
    home: &Home,
    variables: &Variables,
    cwd: &Path,
) -> Result<()> {
    check_signing_key(request, home, variables)?;
    let app = github_app::settings(home, variables, cwd)?;
    let Some(key) = app.key.as_deref().map(real_path) else { return Ok(()) };
    request_paths::showing(&key, request, home).map_or(Ok(()), |path| {
        let message = format!("{} would show the sandbox the GitHub App's key", path.display());
        Err(Error::forbidden(message).with_hint(format_args!(
            "Keep the key where no sandbox looks, as in {}.",
            home.path().display()
        )))
    })
}

fn check_signing_key(request: &RunRequest, home: &Home, variables: &Variables) -> Result<()> {
    let Some(key) = &request.git.commits.signing_key else { return Ok(()) };
    let secret = match key.path() {
        // `ssh-keygen` looks for the private key beside a public one.
        Some(path) if path.extension().is_some_and(|it| it == "pub") => {
            Some(path.with_extension(""))
        }
        Some(path) => Some(path.to_owned()),
        None if key.is_gpg() => {
            variables.path("GNUPGHOME").or_else(|| Some(variables.path("HOME")?.join(".gnupg")))
        }
        None => None,
    };
    let Some(secret) = secret.filter(|path| path.exists()).map(|path| real_path(&path)) else {
        return Ok(());
    };
    match request_paths::showing(&secret, request, home) {
        Some(shown) => Err(Error::invalid(format_args!(
            "the sandbox would see the signing key {} in {}",
            secret.display(),
            shown.display()
        ))
        .with_hint("Give it a narrower folder, or keep the key elsewhere.")),
        None => Ok(()),
    }
}
