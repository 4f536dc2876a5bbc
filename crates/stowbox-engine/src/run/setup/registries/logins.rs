//! Collects a sandbox's registry settings, and puts a placeholder in place of each login.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use stowbox_egress::{HostRule, RequestGuard, Secret, SecretScope, Transport, new_placeholder};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::request::RunRequest;
use stowbox_sandbox::GeneratedFile;
use url::Url;

use super::paths;

/// The user name that the sandbox sees in every login.
const PLACEHOLDER_USER: &str = "stowbox";
const REFUSAL: &str = "a registry's login is for downloads alone, and under that registry's path";

/// What a sandbox needs in order to use the host's registries.
#[derive(Default)]
pub(crate) struct Registries {
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) files: Vec<GeneratedFile>,
    /// For the tools that look for settings only in the folders above the project.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// The user named these, so setup may reach them even at a private address.
    pub(crate) hosts: BTreeSet<HostRule>,
    logins: Vec<Login>,
    /// The values of the user's own variables for the sandbox.
    given: Vec<String>,
}

/// One credential on one host. pip sends a host's first login to all its indexes, so the registries
/// that share a credential share its placeholder.
struct Login {
    host: HostRule,
    transport: Transport,
    value: String,
    placeholder: String,
    /// The patterns of the paths at which it works.
    paths: BTreeSet<String>,
}

impl Registries {
    pub(super) fn new(request: &RunRequest) -> Self {
        Self { given: request.sandbox.env.values().cloned().collect(), ..Self::default() }
    }

    /// Returns the logins, for the proxy.
    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let secret = |(number, login): (usize, &Login)| {
            let (value, paths) = (login.value.clone(), Vec::from_iter(login.paths.clone()));
            Secret {
                // A host can have several, and the proxy keeps one secret a name.
                name: format!("registry login {number} for {}", login.host),
                placeholder: login.placeholder.clone(),
                hosts: vec![login.host.clone()],
                value: Arc::new(move || Ok(value.as_str().into())),
                transport: login.transport,
                scope: SecretScope::Guarded(
                    RequestGuard::reading_only(paths, REFUSAL).keeping_hosts_closed(),
                ),
            }
        };
        (1..).zip(&self.logins).map(secret).collect()
    }

    /// Notes a registry's host, and returns its URL with any login brokered. A registry that is not on
    /// the web, such as a folder of the host's, is left out.
    pub(super) fn add_registry(&mut self, text: &str, setting: &str) -> Result<Option<Url>> {
        let text = text.trim();
        if !text.starts_with("http://") && !text.starts_with("https://") {
            return Ok(None);
        }
        // The URL may hold a password, so no message quotes it.
        let mut url = Url::parse(text).cannot(format_args!("use the host's {setting}"))?;
        self.check_has_no_token(&url, setting)?;
        self.hosts.insert(rule_for(&url)?);
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
            self.log_in(&mut url, &user, &password)?;
        }
        Ok(Some(url))
    }

    /// The proxy swaps a placeholder only in a header. Without the registry, a tool would take
    /// packages of the same names from the public one, so the run is refused.
    pub(super) fn check_has_no_token(&self, url: &Url, setting: &str) -> Result<()> {
        let is_given = |token: &&str| self.given.iter().any(|value| value.contains(token));
        if paths::token_in(url).filter(|token| !is_given(token)).is_none() {
            return Ok(());
        }
        let host = url.host_str().unwrap_or_default();
        Err(Error::invalid(format_args!(
            "the host's {setting} for {host} seems to have a token in its path or query, \
             which would enter the sandbox"
        ))
        .with_hint(
            "Give the token as a login, as in https://USER:TOKEN@HOST/PATH. If the sandbox may \
             see the URL, pass it with --env too.",
        ))
    }

    /// Puts a placeholder for this login into `url`. Either half can be the token, and either can be a
    /// word too common to mask, so the pair is brokered as one.
    pub(super) fn log_in(&mut self, url: &mut Url, user: &str, password: &str) -> Result<()> {
        let (prefix, login) = (format!("{PLACEHOLDER_USER}:"), format!("{user}:{password}"));
        let placeholder = self.broker(url, paths::of_registry(url), &prefix, &login)?;
        let password = placeholder.strip_prefix(&prefix);
        // Only a URL with no host refuses a login.
        let _ = url.set_username(PLACEHOLDER_USER).and(url.set_password(password));
        Ok(())
    }

    /// Returns the placeholder, which starts with `prefix`, for a credential of the registry at `url`.
    pub(super) fn broker(
        &mut self,
        url: &Url,
        paths: Vec<String>,
        prefix: &str,
        value: &str,
    ) -> Result<String> {
        let host = rule_for(url)?;
        let transport = if url.scheme() == "http" { Transport::Http } else { Transport::Https };
        self.hosts.insert(host.clone());
        let is_same = |login: &&mut Login| {
            (&login.host, login.transport, &*login.value) == (&host, transport, value)
                && login.placeholder.contains(':') == prefix.contains(':')
        };
        if let Some(login) = self.logins.iter_mut().find(is_same) {
            login.paths.extend(paths);
            return Ok(login.placeholder.clone());
        }
        let placeholder = format!("{prefix}{}", new_placeholder()?);
        let (value, paths) = (value.to_owned(), BTreeSet::from_iter(paths));
        self.logins.push(Login { host, transport, value, placeholder: placeholder.clone(), paths });
        Ok(placeholder)
    }

    pub(super) fn add_file(&mut self, path: &str, content: String) {
        self.files.push(GeneratedFile::new(path, content));
    }
}

fn rule_for(url: &Url) -> Result<HostRule> {
    HostRule::for_url(url).cannot("use a registry in the host's settings")
}
