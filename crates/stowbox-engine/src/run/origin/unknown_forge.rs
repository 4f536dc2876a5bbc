//! Recognises a self-hosted forge that nobody has named, in order to ask the user or to tell them.

use stowbox_git::Remote;
use stowbox_git::forge::access::recognize;
use stowbox_git::forge::{ForgeKind, TOKEN_VARIABLES};
use stowbox_model::error::Error;

use super::Origin;

/// How deep a sub-path is looked for.
const MAX_SUB_PATH_SEGMENTS: usize = 2;

impl Origin {
    /// Asks the remote's site which forge it runs, with no credential, unless that is known.
    pub(crate) fn recognize(&self) -> Option<(ForgeKind, Remote)> {
        let site = self.site.clone().filter(|_| self.repository.is_none())?;
        let is_guess = !self.remote.is_http() && self.remote.site().as_ref() == Some(&site);
        let mut names = TOKEN_VARIABLES.iter().copied().flatten();
        // An SSH host may have no site, so it is tried only if there is a token that it could get.
        if is_guess && !names.any(|name| self.credentials.variables.get(name).is_some()) {
            return None;
        }
        let path = self.remote.path_on(&site).filter(|_| self.remote.is_http()).unwrap_or_default();
        let segments: Vec<_> = path.split('/').collect();
        let depth = segments.len().saturating_sub(2).min(MAX_SUB_PATH_SEGMENTS);
        let below = |count| Remote::parse_site(&format!("{site}/{}", segments[..count].join("/")));
        let sites: Vec<_> = (0..=depth).flat_map(below).collect();
        recognize(&self.api_client().ok()?, &sites)
    }

    /// Says why a remote with no known forge gets no pull request, and how to change that.
    pub(crate) fn without_forge(&self) -> Error {
        let Some(site) = &self.site else {
            return Error::failed("the repository is a folder, on no forge");
        };
        match self.recognize() {
            Some((kind, site)) => Error::failed(format_args!(
                "{site} looks like {kind}, but you have not agreed to send it a token"
            ))
            .with_hint(self.how_to_agree(kind, &site)),
            None => Error::failed(format_args!(
                "{} is not known to be a forge",
                site.host().unwrap_or_default()
            ))
            .with_hint("If it is one, give --forge github, gitlab or gitea."),
        }
    }

    /// Converts a failure to clone. If a token was kept from the site, the hint says so.
    pub(crate) fn explain_clone_failure(&self, error: stowbox_git::Error) -> Error {
        self.explain_denial(error, |kind, site| self.how_to_agree(kind, site))
    }

    /// Does the same for a push, after which it is too late for `--forge`.
    pub(crate) fn explain_push_failure(&self, error: stowbox_git::Error) -> Error {
        self.explain_denial(error, |kind, site| match self.access_policy.caller_policy {
            Some(_) => format!("{} Then run `stowbox deliver`.", self.how_to_agree(kind, site)),
            None => format!(
                "Set {}={site} beside the token, then run `stowbox deliver`.",
                kind.site_variables()[0]
            ),
        })
    }

    fn explain_denial(
        &self,
        error: stowbox_git::Error,
        fix: impl FnOnce(ForgeKind, &Remote) -> String,
    ) -> Error {
        use stowbox_git::Error::{Denied, NoRepository};
        let is_denial = matches!(error, Denied { .. } | NoRepository { .. });
        match (is_denial && self.remote.is_http()).then(|| self.recognize()).flatten() {
            Some((kind, site)) => Error::from(error).with_hint(format_args!(
                "{site} looks like {kind}, but you have not agreed to send it a token. {}",
                fix(kind, &site)
            )),
            None => error.into(),
        }
    }

    fn how_to_agree(&self, kind: ForgeKind, site: &Remote) -> String {
        let name = kind.to_string().to_lowercase();
        let variable = kind.site_variables()[0];
        match self.access_policy.caller_policy {
            Some(_) => format!("Add \"{name}={site}\" to `server.forges`."),
            None if self.site.as_ref() != Some(site) => format!("Set {variable}={site}."),
            None => format!("Give --forge {name}, or set {variable}={site}."),
        }
    }
}
