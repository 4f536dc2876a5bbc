//! Works out which forge a remote is on, and where that forge's site is. It asks no server.

use stowbox_git::forge::ForgeKind;
use stowbox_git::{HostGit, Remote};
use stowbox_model::error::Result;
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::request::RunRequest;
use stowbox_model::server::policy::ForgeSite;
use stowbox_model::variables::Variables;

use crate::config::known_forges::KnownForges;
use crate::state::home::Home;

/// Settles the request's `forge` and `forge_url`, so that every later step finds the same forge.
pub(crate) fn locate(
    home: &Home,
    variables: &Variables,
    app: &GitHubAppSettings,
    remote: &Remote,
    request: &mut RunRequest,
) -> Result<()> {
    let RunRequest { git, internal, .. } = request;
    // The token that goes to an HTTP remote must be that site's own.
    git.forge_url.take_if(|site| public_kind(remote).is_some() || remote.path_on(site).is_none());
    if remote.is_local() || public_kind(remote).is_some() {
        return Ok(());
    }
    let mut known = match &internal.policy {
        Some(policy) => policy.forges.clone(),
        None => KnownForges::read(home)?.agreed(variables),
    };
    known.extend(app.url.as_ref().and_then(|url| ForgeSite::at(ForgeKind::GitHub, url)));
    known.retain(|site| git.is_forge_unbound || git.forge.is_none_or(|kind| kind == site.kind));
    let serving = |remote: &Remote| known.iter().find(|site| site.serves(remote));

    let mut found = match &git.forge_url {
        Some(url) => known.iter().find(|site| site.url().as_ref() == Some(url)),
        None => serving(remote),
    };
    // A server's SSH aliases are not its callers' to use.
    if found.is_none()
        && git.forge_url.is_none()
        && internal.policy.is_none()
        && let Some(real) = behind_alias(variables, remote)
    {
        found = serving(&real);
        let (name, real_name) =
            (remote.host().unwrap_or_default(), real.host().unwrap_or_default());
        // A `HostName` may also be an address or a tunnel, for a host whose own name is the site's.
        let is_alias = !name.contains('.') || name.contains(&real_name);
        git.forge_url = real.site().filter(|_| is_alias || public_kind(&real).is_some());
    }
    if let Some(site) = found {
        (git.forge, git.forge_url) = (Some(site.kind), ForgeSite::url(site));
    } else if let Some(policy) = &internal.policy {
        // A server's entry names its whole origin, even if its path is a repository's or an owner's.
        let on_origin = policy.forges.iter().find(|site| site.has(remote));
        git.forge = git.forge.or(on_origin.map(|site| site.kind));
    }
    git.is_forge_unbound &= git.forge_url.is_none();
    Ok(())
}

/// Returns the kind of the public forge that `remote` is on.
pub(super) fn public_kind(remote: &Remote) -> Option<ForgeKind> {
    ForgeKind::detect(&remote.host()?)
}

/// Returns an SSH remote's address with the host that the user's SSH configuration gives it, if
/// that is another.
fn behind_alias(variables: &Variables, remote: &Remote) -> Option<Remote> {
    let host = HostGit::new(&variables.0).ssh_host_name(remote)?;
    let address = format!("ssh://{host}/{}", remote.repository_path()?);
    let (real, _) = Remote::parse(&address, "/".as_ref()).ok()?;
    (real.host() != remote.host()).then_some(real)
}
