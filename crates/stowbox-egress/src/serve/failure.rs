//! The reasons why a request is not forwarded, and their HTTP responses.
//!
//! Invariant: no message holds a secret's value or the password of the host's proxy.

use std::error::Error;
use std::io;

use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use super::body::{self, ProxyBody};
use super::limits::{MAX_BUFFERED_BYTES, MAX_CONNECTIONS};
use crate::{Destination, HostRule, RuleError};

const MAX_REASON_BYTES: usize = 700;

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error("{0}")]
    BadRequest(String),
    #[error(transparent)]
    BadHost(#[from] RuleError),
    #[error("{0} is not an allowed host; admit it with --allow {rule}", rule = HostRule::from(.0))]
    NotAllowed(Destination),
    #[error(
        "{0} is at a private address, which only a rule that names it opens; admit it with \
         --allow {rule}",
        rule = HostRule::from(.0)
    )]
    PrivateAddress(Destination),
    #[error("this connection leads to {0}, but the request names another host")]
    OtherHost(Destination),
    #[error("the secret {name} is not added to this request: {reason}")]
    Withheld { name: String, reason: String },
    #[error("the model key {0} is added only to requests for inference")]
    NotInference(String),
    #[error(
        "{0} is open only for inference with the run's own key; admit the rest with --allow {rule}",
        rule = HostRule::from(.0)
    )]
    OnlyForInference(Destination),
    #[error("this request asks the model's provider to reach another host")]
    ProviderFetch(#[source] Box<Self>),
    #[error("with {0}, the model's provider could reach any host; admit that with --allow public")]
    ProviderBrowses(&'static str),
    #[error("cannot check what this request asks of the model's provider: {0}")]
    UnreadableRequest(String),
    #[error("tokens cannot be counted on a WebSocket; use HTTP")]
    ModelWebSocket,
    #[error("tokens cannot be counted for a request that runs in the background")]
    ModelInBackground,
    // Agents look for status codes in a message to decide on a retry, so it holds no number.
    #[error("this run has spent its budget; raise it with --max-tokens")]
    BudgetSpent,
    #[error("the request's body is over {} MiB", MAX_BUFFERED_BYTES >> 20)]
    BodyTooLarge,
    #[error("the sandbox has {MAX_CONNECTIONS} connections open, which is the limit")]
    TooManyConnections,
    #[error("cannot use the secret {name}")]
    SecretUnavailable { name: String, source: Box<dyn Error + Send + Sync> },
    #[error("cannot reach {destination}")]
    Unreachable { destination: Destination, source: io::Error },
    #[error("cannot check the response for secrets")]
    Uncheckable(#[source] io::Error),
    /// The server closed a connection that had been idle. The client's is closed likewise, as
    /// the client knows best whether its request is safe to repeat.
    #[error("the server closed the connection")]
    Stale,
}

impl RequestError {
    pub(super) fn unreachable(destination: &Destination, source: io::Error) -> Self {
        Self::Unreachable { destination: destination.clone(), source }
    }

    pub(super) fn into_response(self) -> Result<Response<ProxyBody>, Self> {
        if matches!(self, Self::Stale) { Err(self) } else { Ok(self.response()) }
    }

    pub(super) fn response(&self) -> Response<ProxyBody> {
        let causes = std::iter::successors(Some(self as &dyn Error), |&error| error.source());
        let message = causes.fold("stowbox".to_owned(), |text, cause| format!("{text}: {cause}"));
        let (content_type, text) = match self.api_error_code() {
            Some(code) => ("application/json", api_error(code, &message)),
            None => ("text/plain; charset=utf-8", format!("{message}\n")),
        };
        let mut response = Response::new(body::whole(text));
        *response.status_mut() = self.status();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if self.status().is_client_error() {
            // The providers' SDKs obey this.
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        // For a refused `CONNECT`, most clients show only the status line.
        let printable = message.bytes().filter(|byte| (b' '..=b'~').contains(byte));
        let reason: Vec<u8> = printable.take(MAX_REASON_BYTES).collect();
        if let Ok(reason) = ReasonPhrase::try_from(reason) {
            response.extensions_mut().insert(reason);
        }
        response
    }

    fn status(&self) -> StatusCode {
        match self {
            // Of all statuses, only 400 stops every agent from retrying.
            Self::BadRequest(_)
            | Self::BadHost(_)
            | Self::BudgetSpent
            | Self::ProviderFetch(_)
            | Self::ProviderBrowses(_)
            | Self::UnreadableRequest(_)
            | Self::ModelInBackground => StatusCode::BAD_REQUEST,
            Self::NotAllowed(_)
            | Self::PrivateAddress(_)
            | Self::OtherHost(_)
            | Self::OnlyForInference(_)
            | Self::Withheld { .. } => StatusCode::FORBIDDEN,
            Self::NotInference(_) => StatusCode::NOT_FOUND,
            Self::ModelWebSocket => StatusCode::UPGRADE_REQUIRED,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooManyConnections => StatusCode::SERVICE_UNAVAILABLE,
            Self::Unreachable { source, .. } if source.kind() == io::ErrorKind::TimedOut => {
                StatusCode::GATEWAY_TIMEOUT
            }
            Self::SecretUnavailable { .. }
            | Self::Unreachable { .. }
            | Self::Uncheckable(_)
            | Self::Stale => StatusCode::BAD_GATEWAY,
        }
    }

    /// Returns a code for the failures that only an API's client meets.
    fn api_error_code(&self) -> Option<&'static str> {
        match self {
            Self::Withheld { .. } => Some("secret_withheld"),
            Self::NotInference(_) => Some("not_inference"),
            Self::ModelWebSocket | Self::ModelInBackground => Some("not_countable"),
            Self::OnlyForInference(_) | Self::ProviderFetch(_) | Self::ProviderBrowses(_) => {
                Some("host_not_allowed")
            }
            Self::UnreadableRequest(_) => Some("not_checkable"),
            Self::BudgetSpent => Some("budget_spent"),
            _ => None,
        }
    }
}

/// Writes an error in a shape that clients of the model APIs and of the forges all read.
fn api_error(code: &str, message: &str) -> String {
    let error =
        serde_json::json!({"type": "invalid_request_error", "code": code, "message": message});
    serde_json::json!({"type": "error", "error": error, "message": message}).to_string()
}
