//! Settles a new run's forge, and whether it acts as the GitHub App.

use stowbox_git::Remote;
use stowbox_model::error::{Error, Result};
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::names::RunId;
use stowbox_model::request::RunRequest;

use super::{Origin, site};
use crate::config::credentials::Credentials;
use crate::config::github_app::AppCredential;
use crate::config::host_paths;
use crate::state::home::Home;

/// Completes `request` and `credentials`, and returns a warning if the App cannot be used.
pub(crate) fn prepare(
    home: &Home,
    id: &RunId,
    remote: &Remote,
    app: GitHubAppSettings,
    (request, credentials): (&mut RunRequest, &mut Credentials),
) -> Result<Option<String>> {
    // This may run `git` and `ssh`, which must not be a sandbox's.
    let (mut variables, writable) =
        (credentials.variables.clone(), Vec::from_iter(request.sandbox.writable_paths()));
    host_paths::clean_search_path(home, &mut variables, &writable);
    site::locate(home, &variables, &app, remote, request)?;
    let origin = Origin::new(home, credentials, id, remote, request)?;
    let Some(repository) = &origin.repository else {
        return match request.git.via_fork {
            true => Err(Error::invalid(format_args!(
                "--via-fork needs a forge, and {remote} is on none"
            ))
            .with_hint("Name a self-hosted one with --forge.")),
            false => Ok(None),
        };
    };
    // An App's token is for one repository, and an App has no account to hold a fork.
    if request.git.via_fork || origin.url_login()?.is_some_and(|it| it.as_token().is_some()) {
        return Ok(None);
    }
    let Some(app) = AppCredential::for_repository(home, app, repository)? else { return Ok(None) };
    let Some((name, email)) = app.log_in(repository, origin.api_client()?, origin.app_needs)?
    else {
        let path = repository.path();
        return Ok(Some(format!("the GitHub App is not installed on {path}, so it was not used")));
    };
    if request.git.author_name.is_none() && request.git.author_email.is_none() {
        (request.git.author_name, request.git.author_email) = (Some(name), Some(email));
    }
    credentials.github_app = Some(app);
    Ok(None)
}
