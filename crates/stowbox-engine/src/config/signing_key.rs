//! Keeps the key that signs commits out of the folders that a sandbox is given.

use stowbox_model::error::{Error, Result};
use stowbox_model::paths::real_path;
use stowbox_model::request::RunRequest;
use stowbox_model::variables::Variables;

use super::request_paths;
use crate::state::home::Home;

/// Refuses a request whose sandbox could read its signing key. Its paths must be canonical.
pub(crate) fn check_out_of_reach(
    request: &RunRequest,
    home: &Home,
    variables: &Variables,
) -> Result<()> {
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
