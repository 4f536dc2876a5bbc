//! A client for LFS's batch API and basic transfers, for a server whose answers are not trusted.
//!
//! Git-lfs connects wherever its server sends it, and bypasses its proxy for loopback. This client
//! connects only where the access policy allows, and sends a login only to its own origin.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::pointer::Pointer;
use super::store::Store;
use crate::host::{AccessPolicy, transport_error};
use crate::text::printable;
use crate::{Credential, Error, HostGit, Remote, Result};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const BATCH_SIZE: usize = 100;
const TRANSFERS_AT_ONCE: usize = 8;
const MAX_REDIRECTS: usize = 5;
const MAX_ANSWER: u64 = 8 << 20;
/// An upload gets two minutes, and a second more for this many bytes.
const SLOWEST_UPLOAD: u64 = 50_000;

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Download,
    Upload,
}

impl Operation {
    fn name(self) -> &'static str {
        match self {
            Self::Download => "download",
            Self::Upload => "upload",
        }
    }
}

/// An address, with the headers that a request to it needs.
#[derive(Deserialize)]
struct Action {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    actions: Option<BTreeMap<String, Action>>,
    error: Option<Value>,
}

pub(super) struct LfsClient<'a> {
    git: &'a HostGit,
    access: &'a (dyn AccessPolicy + 'static),
    client: Client,
    /// The repository that errors name.
    remote: &'a Remote,
    operation: Operation,
    endpoint: Action,
    login: Option<Credential>,
}

impl<'a> LfsClient<'a> {
    /// Finds the server of `remote`, unless one is `configured`, with or without a login of its
    /// own.
    pub(super) fn find(
        git: &'a HostGit,
        access: &'a (dyn AccessPolicy + 'static),
        remote: &'a Remote,
        configured: Option<(Remote, Option<Credential>)>,
        operation: Operation,
    ) -> Result<Self> {
        let client = (access.client())
            .map_err(|source| Error::Interrupted { step: "the LFS client".into(), source })?;
        let (endpoint, login) = match configured {
            Some((server, login)) => (Action { href: server.to_string(), header: None }, login),
            None => (default_endpoint(git, remote, operation)?, None),
        };
        let login = match login {
            None if remote.http_origin().is_some() => git.credential()?,
            login => login,
        };
        Ok(Self { git, access, client, remote, operation, endpoint, login })
    }

    /// Uploads or downloads the content of `pointers`. After an error, some of it may have been
    /// transferred.
    pub(super) fn transfer(&mut self, pointers: &BTreeSet<&Pointer>, store: &Store) -> Result<()> {
        let mut outcome = Ok(());
        for group in Vec::from_iter(pointers.iter().copied()).chunks(BATCH_SIZE) {
            let objects = self.batch(group)?.objects;
            let (server, waiting) = (&*self, Mutex::new(group.iter()));
            let work = || {
                let next = || waiting.lock().ok()?.next();
                let moved = std::iter::from_fn(next).map(|pointer| {
                    let object = objects.iter().find(|object| object.oid == pointer.oid.as_str());
                    server.transfer_one(pointer, object, store)
                });
                // One missing object must not stop the others.
                let mut first = Ok(());
                for result in moved {
                    match result {
                        Err(error) if error.is_temporary() => return Err(error),
                        result => first = first.and(result),
                    }
                }
                first
            };
            let results: Vec<_> = thread::scope(|scope| {
                let count = group.len().min(TRANSFERS_AT_ONCE);
                let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
                let ends = workers.into_iter().map(|worker| worker.join());
                ends.map(|end| end.unwrap_or_else(|e| std::panic::resume_unwind(e))).collect()
            });
            for result in results {
                match result {
                    Err(error) if error.is_temporary() => return Err(error),
                    result => outcome = outcome.and(result),
                }
            }
        }
        outcome
    }

    fn batch(&mut self, pointers: &[&Pointer]) -> Result<Batch> {
        let body = json!({"operation": self.operation.name(), "transfers": ["basic"], "objects": pointers});
        let href = format!("{}/objects/batch", self.endpoint.href.trim_end_matches('/'));
        let action = Action { href, header: self.endpoint.header.clone() };
        let mut answer = self.post(&action, &body);
        let has_password = |login: &Credential| !login.password.expose_secret().is_empty();
        if matches!(answer, Err(Error::Denied { .. }))
            && !self.login.as_ref().is_some_and(has_password)
            && let Ok((server, _)) = Remote::parse(&self.endpoint.href, Path::new("/dev/null"))
        {
            let user = self.login.as_ref().map(|login| login.username.expose_secret());
            if let Some(stored) = self.git.stored_login(&server, user) {
                self.login = Some(stored);
                answer = self.post(&action, &body);
            }
        }
        serde_json::from_reader(io::BufReader::new(answer?.take(MAX_ANSWER))).map_err(|error| {
            if error.is_io() {
                self.unreachable(&error)
            } else {
                self.failed("it is not an LFS server")
            }
        })
    }

    fn transfer_one(
        &self,
        pointer: &Pointer,
        object: Option<&Object>,
        store: &Store,
    ) -> Result<()> {
        let object = object.ok_or_else(|| self.failed("its answer leaves an object out"))?;
        if let Some(error) = &object.error {
            return Err(self.failed(error["message"].as_str().unwrap_or("it refused an object")));
        }
        let action = |name: &str| object.actions.as_ref()?.get(name);
        match (self.operation, action(self.operation.name())) {
            (Operation::Download, None) => Err(self.failed("it offers no download")),
            (Operation::Download, Some(download)) => {
                let content = self.send(Method::GET, download, Ok)?;
                let is_whole = store.receive(pointer, content)?;
                is_whole
                    .then_some(())
                    .ok_or_else(|| self.failed("its content does not match its id"))
            }
            // The server has it already.
            (Operation::Upload, None) => Ok(()),
            (Operation::Upload, Some(upload)) => {
                let limit = Duration::from_secs(120 + pointer.size / SLOWEST_UPLOAD);
                self.send(Method::PUT, upload, |request| {
                    let content =
                        store.open(pointer).ok_or_else(|| self.failed("a file is gone"))?;
                    Ok(request.timeout(limit).body(content))
                })?;
                action("verify")
                    .map_or(Ok(()), |verify| self.post(verify, &json!(pointer)).map(drop))
            }
        }
    }

    fn post(&self, action: &Action, body: &Value) -> Result<Response> {
        self.send(Method::POST, action, |request| {
            let request = request.header(ACCEPT, MEDIA_TYPE).header(CONTENT_TYPE, MEDIA_TYPE);
            Ok(request.body(body.to_string()))
        })
    }

    /// Makes a request, follows its redirects, and returns a successful response.
    fn send(
        &self,
        method: Method,
        action: &Action,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let malformed = |_| self.failed("it names a malformed address");
        let first = Url::parse(&action.href).map_err(malformed)?;
        let home = Url::parse(&self.endpoint.href).map_err(malformed)?.origin();
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            if self.git.is_cancelled() {
                let source = io::ErrorKind::Interrupted.into();
                return Err(Error::Interrupted { step: "the LFS transfer".into(), source });
            }
            let mut request = fill(self.client.request(method.clone(), url.clone()))?;
            let headers = action.header.iter().flatten().filter(|_| url.origin() == first.origin());
            let mut has_login = false;
            // The client frames the body itself.
            for (name, value) in headers.filter(|(name, _)| !is_framing(name)) {
                has_login |= name.eq_ignore_ascii_case("authorization");
                request = request.header(name, value);
            }
            if let Some(login) = self.login.as_ref().filter(|_| !has_login && url.origin() == home)
            {
                let password = login.password.expose_secret().trim_end();
                request = request.basic_auth(login.username.expose_secret(), Some(password));
            }
            let response = match request.send() {
                Ok(response) => response,
                Err(error) if error.is_builder() => {
                    return Err(self.failed("its answer is malformed"));
                }
                Err(error) => {
                    return Err(self.explain(&url, self.unreachable(&error.without_url())));
                }
            };
            match response.headers().get(LOCATION).and_then(|next| next.to_str().ok()) {
                Some(next) if response.status().is_redirection() => {
                    url = url.join(next).map_err(malformed)?;
                }
                _ if response.status().is_success() => return Ok(response),
                _ => return Err(self.explain(&url, self.refusal(response))),
            }
        }
        Err(self.failed("it redirects too many times"))
    }

    fn refusal(&self, response: Response) -> Error {
        let status = response.status();
        let answer: Value = serde_json::from_reader(io::BufReader::new(response.take(MAX_ANSWER)))
            .unwrap_or_default();
        let said = answer["message"].as_str().map(|words| format!(": {words:.300}"));
        let detail = printable(format!("it answered {status}{}", said.unwrap_or_default()));
        let remote = self.remote.to_string();
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Error::Denied { remote, detail },
            _ if matches!(status.as_u16(), 408 | 429 | 500 | 502..=504) => {
                Error::Unreachable { remote, detail }
            }
            _ => Error::Lfs { remote, detail },
        }
    }

    /// Reports the proxy's refusal of `url` as such, since it looks like any other failure.
    fn explain(&self, url: &Url, failure: Error) -> Error {
        let site = Remote::parse(&url.origin().ascii_serialization(), Path::new("/dev/null"));
        match site.and_then(|(site, _)| self.access.address_for(&site)) {
            Err(error @ Error::PrivateAddress { .. }) => self.failed(&error.to_string()),
            _ => failure,
        }
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |error| error.source()).last();
        let detail = cause.unwrap_or(error).to_string();
        Error::Unreachable { remote: self.remote.to_string(), detail }
    }

    fn failed(&self, why: &str) -> Error {
        Error::Lfs { remote: self.remote.to_string(), detail: printable(format!("{why:.300}")) }
    }
}

fn is_framing(header: &str) -> bool {
    ["content-length", "transfer-encoding"].iter().any(|name| header.eq_ignore_ascii_case(name))
}

/// Returns the default LFS server of `remote`. For SSH, `git-lfs-authenticate` names it.
fn default_endpoint(git: &HostGit, remote: &Remote, operation: Operation) -> Result<Action> {
    let failed = |detail: String| Error::Lfs { remote: remote.to_string(), detail };
    let Some(ssh) = remote.ssh_target() else {
        let path = remote.url().map(|url| url.path().to_owned()).unwrap_or_default();
        let site = remote.web_url().map(|site| site.origin().ascii_serialization());
        let path = path.strip_suffix(".git").unwrap_or(&path);
        let href = format!("{}{path}.git/info/lfs", site.unwrap_or_default());
        return Ok(Action { href, header: None });
    };
    // The remote's shell reads the path, which git-lfs sends without quotes too.
    if !ssh.path.chars().all(|next| next.is_alphanumeric() || "/._-~+".contains(next)) {
        return Err(failed("its path cannot be sent over SSH".into()));
    }
    let output = (git.transport(Path::new("/dev/null"), remote)?)
        .env("STOWBOX_SSH", git.ssh_command()?)
        .config("alias.ssh", r#"!f() { eval "${GIT_SSH_COMMAND:-$STOWBOX_SSH}" '"$@"'; }; f"#)
        .arg("ssh")
        .args(ssh.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]))
        .args([ssh.login, format!("git-lfs-authenticate {} {}", ssh.path, operation.name())])
        .run_remote(remote)?;
    match output.code {
        255 => Err(transport_error(remote, &output)),
        _ => serde_json::from_slice(&output.stdout).map_err(|_| failed(output.detail())),
    }
}
