//! Requests for one repository, with the authentication that its registry asks for.
//!
//! Invariant: a token goes only to the registry, and a login only there or to the token service that
//! the registry names. Neither follows a redirect to another origin.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::{Mutex, MutexGuard};

use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, RANGE, WWW_AUTHENTICATE};
use serde_json::Value;
use stowbox_util::lock;
use url::{Url, form_urlencoded};

use super::Registry;
use super::login::RegistryLogin;
use crate::error::{Error, Result};
use crate::reference::{Reference, is_loopback};

const MAX_REDIRECTS: usize = 10;
const MAX_ANSWER: u64 = 1 << 20;
const ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

pub(super) struct RegistrySession<'a> {
    registry: &'a Registry<'a>,
    reference: &'a Reference,
    state: Mutex<RegistryState>,
}

#[derive(Clone)]
struct RegistryState {
    endpoint: Url,
    authorization: Option<String>,
}

impl<'a> RegistrySession<'a> {
    pub(super) fn new(registry: &'a Registry, reference: &'a Reference) -> Result<Self> {
        let state = RegistryState { endpoint: reference.endpoint()?, authorization: None };
        Ok(Self { registry, reference, state: Mutex::new(state) })
    }

    /// Asks for `manifests/…` or `blobs/…`, from the byte at `offset` on.
    pub(super) fn get(&self, path: &str, offset: u64) -> Result<Response> {
        let mut response = self.follow(path, offset)?;
        if response.status() == 400 && self.state().endpoint.scheme() == "http" {
            // A TLS server answers plain HTTP with 400, so retry with HTTPS.
            let _ = self.state().endpoint.set_scheme("https");
            response = self.follow(path, offset)?;
        }
        let mut login = None;
        if response.status() == 401 && response.url().origin() == self.state().endpoint.origin() {
            login = self.registry.logins.find(self.reference.registry())?;
            let authorization = self.authenticate(&response, login.as_ref())?;
            self.state().authorization = Some(authorization);
            response = self.follow(path, offset)?;
        }
        match response.status().as_u16() {
            404 if path.starts_with("manifests") => {
                Err(Error::NotPublished(self.reference.to_string()))
            }
            _ => self.successful(response, login.is_some()),
        }
    }

    pub(super) fn connection_error(&self, source: io::Error) -> Error {
        Error::Unreachable { host: self.reference.registry().into(), source }
    }

    fn follow(&self, path: &str, offset: u64) -> Result<Response> {
        let RegistryState { endpoint, authorization } = self.state().clone();
        let mut url =
            self.safe_url(&endpoint, &format!("./{}/{path}", self.reference.repository))?;
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.registry.client.get(url.clone()).header(ACCEPT, ACCEPTED);
            if let Some(value) =
                authorization.as_ref().filter(|_| url.origin() == endpoint.origin())
            {
                request = request.header(AUTHORIZATION, value);
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
            }
            let response = send(request, &url)?;
            match response.headers().get(LOCATION).and_then(|location| location.to_str().ok()) {
                Some(next) if response.status().is_redirection() => {
                    url = self.safe_url(&url, next)?
                }
                _ => return Ok(response),
            }
        }
        Err(Error::unusable("its registry redirects without end"))
    }

    /// Returns the value for `Authorization`.
    fn authenticate(&self, refusal: &Response, login: Option<&RegistryLogin>) -> Result<String> {
        let challenges = refusal.headers().get_all(WWW_AUTHENTICATE);
        let bearer = challenges.iter().filter_map(|it| parse_bearer(it.to_str().ok()?)).next();
        let Some((realm, service)) = bearer else {
            return login.map(RegistryLogin::basic).ok_or_else(|| self.denied(false));
        };
        let mut url = self.safe_url(refusal.url(), &realm)?;
        let scope = format!("repository:{}:pull", self.reference.repository);
        let wanted = service.iter().map(|service| ("service", service)).chain([("scope", &scope)]);
        let request = match login {
            Some(RegistryLogin::RefreshToken(token)) => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("grant_type", "refresh_token"), ("client_id", "stowbox")])
                    .append_pair("refresh_token", token)
                    .extend_pairs(wanted)
                    .finish();
                let request = self.registry.client.post(url.clone()).body(form);
                request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            }
            _ => {
                url.query_pairs_mut().extend_pairs(wanted);
                let request = self.registry.client.get(url.clone());
                login.iter().fold(request, |request, it| request.header(AUTHORIZATION, it.basic()))
            }
        };
        let answer = json_of(self.successful(send(request, &url)?, login.is_some())?);
        let tokens = ["token", "access_token"].map(|field| answer[field].as_str());
        let token = tokens.into_iter().flatten().find(|token| !token.is_empty());
        token.map(|token| format!("Bearer {token}")).ok_or_else(|| self.denied(login.is_some()))
    }

    /// Resolves a URL that the registry gave. Only a registry on loopback may redirect to loopback.
    fn safe_url(&self, base: &Url, address: &str) -> Result<Url> {
        let is_local = is_loopback(&self.state().endpoint);
        let is_safe = |url: &Url| if is_loopback(url) { is_local } else { url.scheme() == "https" };
        let url = base.join(address).ok().filter(is_safe).ok_or_else(|| {
            Error::unusable("its registry leads to plain HTTP, or to this machine's loopback")
        })?;
        if (self.registry.may_reach)(&url) {
            Ok(url)
        } else {
            Err(Error::OutOfBounds(host_of(&url)))
        }
    }

    fn successful(&self, response: Response, had_login: bool) -> Result<Response> {
        match response.status().as_u16() {
            200..300 => Ok(response),
            401 | 403 => Err(self.denied(had_login)),
            status => {
                let (host, answer) = (host_of(response.url()), json_of(response));
                let words = answer["errors"][0]["message"].as_str().into_iter();
                let detail = words.map(|words| format!(": {words:.300}")).collect();
                Err(Error::Answer { host, status, detail })
            }
        }
    }

    fn denied(&self, had_login: bool) -> Error {
        let (registry, repository) = (self.reference.registry(), &self.reference.repository);
        Error::Denied { registry: registry.into(), repository: repository.clone(), had_login }
    }

    fn state(&self) -> MutexGuard<'_, RegistryState> {
        lock(&self.state)
    }
}

fn send(request: RequestBuilder, url: &Url) -> Result<Response> {
    // A redirect's address can hold a signature.
    let unreachable = |source| Error::Unreachable { host: host_of(url), source };
    request.send().map_err(|error| unreachable(io::Error::other(error.without_url())))
}

fn host_of(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

fn json_of(response: Response) -> Value {
    serde_json::from_reader(io::BufReader::new(response.take(MAX_ANSWER))).unwrap_or_default()
}

/// Returns the realm and the service of `Bearer realm="…",service="…"`.
fn parse_bearer(challenge: &str) -> Option<(String, Option<String>)> {
    let (scheme, mut rest) = challenge.trim().split_once(' ')?;
    let mut fields = HashMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (value, next) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        fields.insert(name.trim_matches([' ', ',']).to_ascii_lowercase(), value.trim().to_owned());
        rest = next;
    }
    let realm = fields.remove("realm").filter(|_| scheme.eq_ignore_ascii_case("bearer"))?;
    Some((realm, fields.remove("service")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_read_whatever_its_quotes_and_commas() {
        let read = Some(("https://a.test/t?x=1".into(), Some("s".into())));
        for challenge in [
            r#"Bearer realm="https://a.test/t?x=1",service="s",scope="repository:a:pull,push""#,
            r#"bearer scope="a,realm=b", Service=s, realm="https://a.test/t?x=1""#,
        ] {
            assert_eq!(parse_bearer(challenge), read, "{challenge}");
        }
        assert_eq!(parse_bearer(r#"Basic realm="registry""#), None);
    }
}
