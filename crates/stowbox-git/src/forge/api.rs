//! Makes single requests to a forge's JSON API, bounded in time and size, and reads its refusals.

use std::io::Read;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::blocking::Client;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, USER_AGENT};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::error::ForgeError;
use super::kind::ForgeKind;
use super::repository::Repository;
use super::text;
use super::token::TokenLookup;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_MIB: u64 = 32;
const MAX_PAGES: u32 = 50;
const MAX_MESSAGE_CHARS: usize = 400;
/// What GitHub asks for when a rate limit names no time.
const DEFAULT_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);

type TokenSource = Box<dyn Fn() -> TokenLookup + Send + Sync>;

pub(super) struct Api {
    pub(super) repository: Repository,
    token: TokenSource,
    client: Client,
}

impl Api {
    pub(super) fn new(repository: Repository, token: TokenSource, client: Client) -> Self {
        Self { repository, token, client }
    }

    /// Reads one of the repository's resources.
    pub(super) fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ForgeError> {
        Ok(self.request(Method::GET, self.repository.resource(path), None)?.0)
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
        list: &str,
        body: &Value,
    ) -> Result<T, ForgeError> {
        self.send(Method::POST, &[list], body).map_err(|error| {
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
        let kind = self.repository.kind();
        let request = format!("{method} {}", url.path());
        let host = url.authority().to_owned();
        let token = (self.token)()?.ok_or(ForgeError::NoToken { kind })?;
        let token = token.expose_secret().trim();

        let mut builder = self
            .client
            .request(method, url)
            .timeout(TIMEOUT)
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
            return match serde_json::from_slice(&answer) {
                Ok(value) => Ok((value, headers)),
                Err(source) => Err(ForgeError::UnexpectedAnswer { kind, request, source }),
            };
        }
        let message = text::one_line(&error_message(status, &answer).replace(token, "***"));
        let message = text::truncate(&message, MAX_MESSAGE_CHARS);
        Err(match rate_limit_wait(status, &headers, &message) {
            Some(wait) => ForgeError::RateLimited { host, wait },
            None => ForgeError::Refused { kind, request, status: status.as_u16(), message },
        })
    }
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

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn has_next_page(headers: &HeaderMap, items_so_far: usize) -> bool {
    // Some of Gitea's lists give a total and no link.
    let total = header(headers, "x-total-count").and_then(|total| total.parse::<usize>().ok());
    header(headers, "link").is_some_and(|link| link.contains(r#"rel="next""#))
        || header(headers, "x-next-page").is_some_and(|page| !page.is_empty())
        || total.is_some_and(|total| items_so_far < total)
}

/// Returns how long to wait, if the refusal is a rate limit. GitHub also uses 403 for those.
fn rate_limit_wait(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    let is_spent = header(headers, "x-ratelimit-remaining") == Some("0");
    let retry_after = header(headers, "retry-after");
    let is_limit = status == StatusCode::TOO_MANY_REQUESTS
        || (status == StatusCode::FORBIDDEN
            && (is_spent || retry_after.is_some() || message.contains("rate limit")));
    let until_reset = || {
        let reset: i64 = header(headers, "x-ratelimit-reset").filter(|_| is_spent)?.parse().ok()?;
        Some(u64::try_from(reset.saturating_sub(Timestamp::now().as_second())).unwrap_or(0))
    };
    let seconds = retry_after.and_then(|seconds| seconds.parse().ok()).or_else(until_reset);
    is_limit.then(|| seconds.map_or(DEFAULT_RATE_LIMIT_WAIT, Duration::from_secs))
}

/// Extracts the message of an error response, which forges spread over strings, lists and objects.
fn error_message(status: StatusCode, answer: &[u8]) -> String {
    fn words(value: &Value) -> Vec<String> {
        match value {
            Value::Null => Vec::new(),
            Value::String(text) => vec![text.clone()],
            Value::Array(items) => items.iter().flat_map(words).collect(),
            other => other.get("message").map_or_else(|| vec![other.to_string()], words),
        }
    }
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let found = ["message", "errors", "error", "error_description"].map(|key| words(&answer[key]));
    match found.concat().join(": ") {
        nothing if nothing.is_empty() => status.canonical_reason().unwrap_or("no reason").into(),
        error_message => error_message,
    }
}
