//! Follows a remote's redirect within its origin, where git does not.
//!
//! Forges redirect a renamed repository, and GitLab a URL with no `.git`. Git may follow none for an
//! API caller, since it cannot be held to one origin, and it loses one that comes after a login. So
//! the redirect is read here, and git is given its target.

use reqwest::header::LOCATION;
use secrecy::ExposeSecret;
use stowbox_util::lock;

use super::{HostCommand, HostGit};
use crate::{Error, Remote, Result};

const DISCOVERY: &str = "/info/refs";
const MAX_REDIRECTS: usize = 5;

impl HostGit {
    /// Has `call` go where `remote` redirects. That is asked only once git has met a redirect.
    pub(super) fn follow_within_origin(
        &self,
        mut call: HostCommand,
        remote: &Remote,
    ) -> HostCommand {
        if let Some(target) = lock(&self.redirects).get(remote.as_str()) {
            return rewrite(call, remote, target);
        }
        let (git, remote) = (self.clone(), remote.clone());
        call.on_redirect = Some(Box::new(move |call| {
            let target = git.redirect_target(&remote)?;
            lock(&git.redirects).insert(remote.to_string(), target.clone());
            Ok(rewrite(call, &remote, &target))
        }));
        call
    }

    fn redirect_target(&self, remote: &Remote) -> Result<Remote> {
        let unreachable = |detail| Error::Unreachable { remote: remote.to_string(), detail };
        let refused = |detail: &str| Error::NoRepository {
            remote: remote.to_string(),
            detail: detail.into(),
        };
        let access = self.access().ok_or_else(|| refused("it redirects"))?;
        let client = access.client().map_err(|error| unreachable(error.to_string()))?;
        let login = self.credential()?.or_else(|| self.stored_login(remote, None));
        let mut target = remote.clone();
        for _ in 0..MAX_REDIRECTS {
            let request = client.get(format!("{target}{DISCOVERY}?service=git-upload-pack"));
            let request = login.iter().fold(request, |request, login| {
                let password = login.password.expose_secret().trim_end();
                request.basic_auth(login.username.expose_secret(), Some(password))
            });
            let response =
                request.send().map_err(|error| unreachable(error.without_url().to_string()))?;
            if !response.status().is_redirection() {
                return Ok(target);
            }
            let location = response.headers().get(LOCATION).and_then(|it| it.to_str().ok());
            let next = location.and_then(|it| response.url().join(it).ok()).and_then(|mut url| {
                url.set_query(None);
                Remote::parse_site(url.as_str().strip_suffix(DISCOVERY)?).ok()
            });
            target = (next.filter(|next| next.http_origin() == remote.http_origin()))
                .ok_or_else(|| refused("it redirects to another site, or to no repository"))?;
        }
        Err(refused("it redirects without end"))
    }
}

fn rewrite(call: HostCommand, remote: &Remote, target: &Remote) -> HostCommand {
    let call = call.config(&format!("url.{target}.insteadOf"), remote.as_str());
    match call.proxy.as_ref().map(|proxy| proxy.url()) {
        Some(proxy) => call.config(&format!("http.{target}.proxy"), &proxy),
        None => call,
    }
}
