//! E2B errors, in the formats from which the SDKs pick their exceptions.

use std::fmt::Display;

use axum::Json;
use axum::body::to_bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use stowbox_engine::sandbox::{OpError, OpErrorKind};
use stowbox_engine::{Error, ErrorKind};

use crate::problem::Problem;

pub(super) type E2bResult<T> = Result<T, E2bError>;

#[derive(Debug)]
pub(super) struct E2bError {
    pub(super) status: StatusCode,
    message: String,
}

impl E2bError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub(super) fn failed(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub(super) fn unsupported(what: &str, instead: &str) -> Self {
        let message = format!("stowbox does not support {what}. {instead}");
        Self::new(StatusCode::NOT_IMPLEMENTED, message.trim_end())
    }

    /// The SDKs match this text to tell an ended sandbox from a network failure.
    pub(super) fn gone() -> Self {
        Self::new(
            StatusCode::BAD_GATEWAY,
            "The sandbox was not found. The sandbox was killed or reached its end of life, or is paused",
        )
    }

    /// Converts an error from looking up a sandbox. The SDKs expect 502 for a missing one, not 404.
    pub(super) fn from_lookup(error: Error) -> Self {
        if error.kind == ErrorKind::NotFound { Self::gone() } else { error.into() }
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"code": self.status.as_u16(), "message": self.message})
    }

    /// Returns the error in the Connect protocol's format.
    pub(super) fn to_rpc(&self) -> Value {
        let code = match self.status {
            StatusCode::BAD_REQUEST => "invalid_argument",
            StatusCode::UNAUTHORIZED => "unauthenticated",
            StatusCode::FORBIDDEN => "permission_denied",
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::CONFLICT => "already_exists",
            StatusCode::TOO_MANY_REQUESTS => "resource_exhausted",
            StatusCode::NOT_IMPLEMENTED => "unimplemented",
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            StatusCode::GATEWAY_TIMEOUT => "deadline_exceeded",
            _ => "internal",
        };
        json!({"code": code, "message": self.message})
    }
}

impl IntoResponse for E2bError {
    fn into_response(self) -> Response {
        if self.status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("{}", self.message);
        }
        (self.status, Json(self.to_json())).into_response()
    }
}

impl From<Error> for E2bError {
    fn from(error: Error) -> Self {
        Self { message: error.explained(), status: Problem::from(error).status() }
    }
}

impl From<OpError> for E2bError {
    fn from(OpError { kind, message }: OpError) -> Self {
        let status = match kind {
            OpErrorKind::Gone => return Self::gone(),
            OpErrorKind::NotFound => StatusCode::NOT_FOUND,
            OpErrorKind::Exists => StatusCode::CONFLICT,
            OpErrorKind::Invalid => StatusCode::BAD_REQUEST,
            OpErrorKind::UnknownUser => StatusCode::UNAUTHORIZED,
            OpErrorKind::Denied => StatusCode::FORBIDDEN,
            OpErrorKind::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            OpErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, message }
    }
}

/// Rewrites the router's own errors, which are plain text: the SDKs cannot read those.
pub(super) async fn as_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    match to_bytes(response.into_body(), 4096).await.unwrap_or_default() {
        text if text.is_empty() => E2bError::new(status, status.canonical_reason().unwrap_or("")),
        text => E2bError::new(status, String::from_utf8_lossy(&text)),
    }
    .into_response()
}
