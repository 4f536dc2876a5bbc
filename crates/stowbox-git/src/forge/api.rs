//! Makes single requests to a forge's JSON API, bounded in time and size.
//!
//! A redirect is followed only within that API, which is how forges say that a repository was renamed.

use std::io::Read;
use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::Client;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, USER_AGENT};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::error::ForgeError;
use super::kind::ForgeKind;
use super::refusal::{self, header};
use super::repository::Repository;
use super::token::TokenLookup;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_MIB: u64 = 32;
const MAX_PAGES: u32 = 50;
const MAX_REDIRECTS: usize = 5;

type TokenSource = Box<dyn Fn() -> TokenLookup + Send + Sync>;

pub(super) struct Api {
    pub(super) repository: Repository,
    token: TokenSource,
    client: Client,
    timeout: Duration,
}

/// A successful answer.
pub(super) struct Answer<T> {
    pub(super) content: T,
    pub(super) headers: HeaderMap,
    /// The URL that gave it, after any redirect.
    pub(super) url: Url,
}

/// A repository's id and present path, as each forge gives them.
#[derive(Deserialize)]
pub(super) struct Named {
    pub(super) id: u64,
    #[serde(rename = "full_name", alias = "path_with_namespace")]
    pub(super) path: String,
}

impl Api {
    pub(super) fn new(repository: Repository, token: TokenSource, client: Client) -> Self {
        Self { repository, token, client, timeout: TIMEOUT }
    }

    pub(super) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Reads one of the repository's resources.
    pub(super) fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ForgeError> {
        Ok(self.request(Method::GET, self.repository.resource(path), None)?.0)
    }

    /// Like [`Self::get`], with a query.
    pub(super) fn get_with<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, ForgeError> {
        Ok(self.request(Method::GET, with_query(self.repository.resource(path), query), None)?.0)
    }

    /// Reads a resource that does not belong to the repository, such as a user.
    pub(super) fn get_at_root<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, ForgeError> {
        Ok(self.request(Method::GET, with_query(self.repository.route(path), query), None)?.0)
    }

    /// Like [`Self::get`], for a resource that need not exist.
    pub(super) fn get_optional<T: DeserializeOwned>(
        &self,
        path: &[&str],
    ) -> Result<Option<T>, ForgeError> {
        match self.get(path) {
            Err(error) if error.status() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Reads every page of one of the repository's lists.
    pub(super) fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, ForgeError> {
        let page_size = match self.repository.kind() {
            ForgeKind::Gitea => "limit",
            _ => "per_page",
        };
        let resource = self.repository.resource(path);
        let mut items = Vec::new();
        for number in 1..=MAX_PAGES {
            let mut url = resource.clone();
            url.query_pairs_mut()
                .extend_pairs(query)
                .append_pair(page_size, "100")
                .append_pair("page", &number.to_string());
            let (page, headers): (Vec<T>, _) = self.request(Method::GET, url, None)?;
            let is_empty = page.is_empty();
            items.extend(page);
            if is_empty || !has_next_page(&headers, items.len()) {
                return Ok(items);
            }
        }
        let request = format!("GET {}", resource.path());
        Err(ForgeError::TooLarge { request, limit: format!("{MAX_PAGES} pages") })
    }

    /// Writes to one of the repository's resources.
    pub(super) fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &Value,
    ) -> Result<T, ForgeError> {
        Ok(self.request(method, self.repository.resource(path), Some(body))?.0)
    }

    /// Creates a pull request. Losing a race to create it is temporary: the next try finds it.
    pub(super) fn create<T: DeserializeOwned>(
        &self,
        list: Url,
        body: &Value,
    ) -> Result<T, ForgeError> {
        self.request(Method::POST, list, Some(body)).map(|(created, _)| created).map_err(|error| {
            if error.says("request already exists") {
                ForgeError::NotListedYet { kind: self.repository.kind() }
            } else {
                error
            }
        })
    }

    pub(super) fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<(T, HeaderMap), ForgeError> {
        self.fetch(method, url, body).map(|answer| (answer.content, answer.headers))
    }

    /// Makes a request, at the repository's new address if it has one.
    pub(super) fn fetch<T: DeserializeOwned>(
        &self,
        method: Method,
        mut url: Url,
        body: Option<&Value>,
    ) -> Result<Answer<T>, ForgeError> {
        let mut redirects = 0;
        loop {
            let (headers, outcome) = self.exchange(method.clone(), url.clone(), body)?;
            let refusal = match outcome.map(|bytes| serde_json::from_slice(&bytes)) {
                Ok(Ok(content)) => return Ok(Answer { content, headers, url }),
                Ok(Err(source)) => {
                    let (kind, request) = (self.repository.kind(), describe(&method, &url));
                    return Err(ForgeError::UnexpectedAnswer { kind, request, source });
                }
                Err(refusal) => refusal,
            };
            let is_redirect = matches!(refusal.status(), Some(301 | 302 | 307 | 308));
            let location = header(&headers, "location").and_then(|it| url.join(it).ok());
            let location = location.filter(|it| is_redirect && self.repository.is_in_api(it));
            // GitLab redirects only a GET, and refuses the other methods with these words.
            let has_moved = location.is_some() || refusal.says("moved projects");
            if !has_moved || redirects == MAX_REDIRECTS {
                return Err(refusal);
            }
            redirects += 1;
            url = self.under_new_name(&url)?.or(location).ok_or(refusal)?;
        }
    }

    /// Learns the repository's new name, and returns `url` with that in place of the old one.
    fn under_new_name(&self, url: &Url) -> Result<Option<Url>, ForgeError> {
        let (root, owner) = (self.repository.resource(&[]), self.repository.owner());
        let rest = url.path().strip_prefix(root.path()).filter(|rest| rest.starts_with('/'));
        let Some(rest) = rest else { return Ok(None) };
        match self.get::<Named>(&[]) {
            Ok(named) if self.repository.rename(&named.path) => {}
            Err(error) if error.is_temporary() => return Err(error),
            _ => return Ok(None),
        }
        let mut moved = self.repository.resource(&[]);
        moved.set_path(&format!("{}{rest}", moved.path()));
        for (key, value) in url.query_pairs() {
            // GitHub's filter for a branch names its owner, which a transfer changes.
            let branch =
                value.strip_prefix(owner).filter(|it| key == "head" && it.starts_with(':'));
            let head = branch.map(|branch| format!("{}{branch}", self.repository.owner()));
            moved.query_pairs_mut().append_pair(&key, head.as_deref().unwrap_or(&value));
        }
        Ok(Some(moved))
    }

    /// Sends one request, and returns the answer's headers with its body or its refusal.
    fn exchange(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<(HeaderMap, Result<Vec<u8>, ForgeError>), ForgeError> {
        let kind = self.repository.kind();
        let request = describe(&method, &url);
        let host = url.authority().to_owned();
        let token = (self.token)()?.ok_or(ForgeError::NoToken { kind })?;
        let token = token.expose_secret().trim();

        let mut builder = self
            .client
            .request(method, url)
            .timeout(self.timeout)
            .header(AUTHORIZATION, authorization(kind, token)?)
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("stowbox/", env!("CARGO_PKG_VERSION")));
        if let Some(body) = body {
            builder = builder.json(body);
        }
        let unreachable = |source| ForgeError::Unreachable { host: host.clone(), source };
        let response = builder.send().map_err(|error| unreachable(error.without_url().into()))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut answer = Vec::new();
        let mut bounded = response.take(MAX_ANSWER_MIB << 20);
        bounded.read_to_end(&mut answer).map_err(|error| unreachable(error.into()))?;
        if bounded.limit() == 0 {
            return Err(ForgeError::TooLarge { request, limit: format!("{MAX_ANSWER_MIB} MiB") });
        }

        if status.is_success() {
            return Ok((headers, Ok(answer)));
        }
        let message = refusal::message(status, &answer, token);
        let refusal = match refusal::wait(status, &headers, &message) {
            Some(wait) => ForgeError::RateLimited { host, wait },
            None => ForgeError::Refused { kind, request, status: status.as_u16(), message },
        };
        Ok((headers, Err(refusal)))
    }
}

fn describe(method: &Method, url: &Url) -> String {
    format!("{method} {}", url.path())
}

fn with_query(mut url: Url, query: &[(&str, &str)]) -> Url {
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    url
}

fn authorization(kind: ForgeKind, token: &str) -> Result<HeaderValue, ForgeError> {
    if token.is_empty() {
        return Err(ForgeError::NoToken { kind });
    }
    let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
        .map_err(|_| ForgeError::MalformedToken { kind })?;
    value.set_sensitive(true);
    Ok(value)
}

fn has_next_page(headers: &HeaderMap, items_so_far: usize) -> bool {
    // Some of Gitea's lists give a total and no link.
    let total = header(headers, "x-total-count").and_then(|total| total.parse::<usize>().ok());
    header(headers, "link").is_some_and(|link| link.contains(r#"rel="next""#))
        || header(headers, "x-next-page").is_some_and(|page| !page.is_empty())
        || total.is_some_and(|total| items_so_far < total)
}
