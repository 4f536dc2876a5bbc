//! The CLI's REST client. Its calls block, and fail with the server's own errors.

mod attach;
mod events;
mod folder;
mod workspaces;

use std::sync::{Arc, Mutex};

use percent_encoding::percent_decode;
pub use reqwest::Method;
use reqwest::blocking::{self, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stowbox_engine::{
    Cannot, Error, ErrorKind, HostRule, Page, Record, Result, State, Variables, http,
};
use stowbox_util::lock;
use url::Url;

use crate::problem::Problem;
use crate::wire::{API_PREFIX, WARNING_HEADER};

/// The variable that names a server.
pub const URL_VARIABLE: &str = "STOWBOX_URL";
const TOKEN_VARIABLE: &str = "STOWBOX_TOKEN";

/// A server, with a token for it.
#[derive(Clone)]
pub struct Client {
    base: Url,
    headers: HeaderMap,
    variables: Variables,
    http: blocking::Client,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl Client {
    /// Returns the server that `STOWBOX_URL` names, if it is set.
    pub fn from_variables(variables: &Variables) -> Result<Option<Self>> {
        let Some(text) = variables.get(URL_VARIABLE) else { return Ok(None) };
        let base = Url::parse(&format!("{}{API_PREFIX}", text.trim().trim_end_matches('/')));
        let base =
            base.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                Error::invalid(format_args!(
                    "{URL_VARIABLE} is not a URL such as http://127.0.0.1:7700"
                ))
            })?;
        let token = variables.get(TOKEN_VARIABLE).ok_or_else(|| {
            Error::new(
                ErrorKind::Unauthorized,
                format_args!("{URL_VARIABLE} is set, and {TOKEN_VARIABLE} is not"),
            )
            .with_hint("Make a token on the server with `stowbox token create NAME`.")
        })?;
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", token.trim()))
            .map_err(|_| Error::invalid(format_args!("{TOKEN_VARIABLE} is not a token")))?;
        bearer.set_sensitive(true);
        let headers = HeaderMap::from_iter([(AUTHORIZATION, bearer)]);
        let builder = blocking::ClientBuilder::from(
            http::builder(variables)?.default_headers(headers.clone()),
        );
        let http = builder.timeout(None).build().cannot("set up HTTPS")?;
        Ok(Some(Self {
            base,
            headers,
            variables: variables.clone(),
            http,
            warnings: Arc::default(),
        }))
    }

    /// Prepares a request. `path` is under `/api/v1`, and `query` has a field for each parameter.
    pub fn request(&self, method: Method, path: &[&str], query: &impl Serialize) -> RequestBuilder {
        self.http.request(method, self.url(path, query))
    }

    /// Sends a request, and turns any status but 2xx into an error.
    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().map_err(|error| self.unreachable(error))?;
        let warnings = response.headers().get_all(WARNING_HEADER).iter();
        let warnings =
            warnings.map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy().into());
        lock(&self.warnings).extend(warnings);
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(self.error_from(status, &response.bytes().unwrap_or_default())),
        }
    }

    /// Returns the warnings that responses have carried since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.warnings))
    }

    /// Sends a request, and parses the JSON response.
    pub fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)?
            .json()
            .map_err(reqwest::Error::without_url)
            .cannot("read the server's answer")
    }

    /// Sends a `GET`, and parses the JSON response.
    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::GET, path, query))
    }

    /// Sends a `POST` with a JSON body, and parses the JSON response.
    pub fn post<T: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::POST, path, &()).json(body))
    }

    /// Sends a `DELETE`, and parses the JSON response.
    pub fn delete<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::DELETE, path, query))
    }

    /// Reads every page of a list.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<Vec<T>> {
        let (mut query, mut all) = (json!(query), Vec::new());
        query["limit"] = 1000.into();
        loop {
            let page: Page<T> = self.get(path, &query)?;
            all.extend(page.items);
            match page.next {
                Some(next) => query["cursor"] = next.into(),
                None => return Ok(all),
            }
        }
    }

    /// Returns the runs that are not done, or all of them, oldest first.
    pub fn runs(&self, all: bool) -> Result<Vec<Record>> {
        let states = (!all).then(|| State::UNFINISHED.map(State::as_str).join(","));
        Ok(self.list(&["runs"], &json!({"state": states}))?.into_iter().rev().collect())
    }

    /// Returns the whole change of the thread that `name` names.
    pub fn thread_patch(&self, name: &str) -> Result<Vec<u8>> {
        let response = self.send(self.request(Method::GET, &["runs", name, "patch"], &()))?;
        response.bytes().map(Vec::from).map_err(|error| self.unreachable(error))
    }

    /// Lets a running sandbox reach more hosts.
    pub fn allow(&self, id: &str, hosts: &[HostRule]) -> Result<Record> {
        for host in hosts {
            self.post::<Record>(&["sandboxes", id, "allow"], &json!({"host": host}))?;
        }
        self.get(&["runs", id], &())
    }

    fn url(&self, path: &[&str], query: &impl Serialize) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path);
        }
        for (name, value) in json!(query).as_object().into_iter().flatten() {
            match value {
                Value::Null => {}
                Value::String(text) => drop(url.query_pairs_mut().append_pair(name, text)),
                other => drop(url.query_pairs_mut().append_pair(name, &other.to_string())),
            }
        }
        url
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Error::new(ErrorKind::Temporary, format_args!("cannot reach {}: {cause}", self.origin()))
            .with_hint(format_args!("Is `stowbox serve` running there? {URL_VARIABLE} names it."))
    }

    fn error_from(&self, status: reqwest::StatusCode, body: &[u8]) -> Error {
        serde_json::from_slice::<Problem>(body).map(Error::from).unwrap_or_else(|_| {
            // A proxy returns 5xx while the server behind it restarts.
            let kind =
                if status.is_server_error() { ErrorKind::Temporary } else { ErrorKind::Failed };
            Error::new(
                kind,
                format_args!("{} answered {status}, and not as stowbox does", self.origin()),
            )
        })
    }
}
