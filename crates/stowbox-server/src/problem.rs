//! Errors as `application/problem+json`.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use stowbox_engine::{Error, ErrorKind};
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request failed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Problem {
    /// The HTTP status.
    status: u16,
    /// The name of that status.
    title: String,
    /// The kind of failure.
    kind: ErrorKind,
    /// The same as `kind`, under the name that clients of the Files API read.
    error: ErrorKind,
    /// What failed, and on which input.
    message: String,
    /// What to do next.
    hint: Option<String>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, Error { kind, message, hint }: Error) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Self { status: status.as_u16(), title, kind, error: kind, message, hint }
    }

    pub(crate) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// Turns 500 into 422, for work that can fail because of the caller's input, such as a
    /// repository or a program. A temporary failure keeps its status, so that the caller retries.
    pub(crate) fn unprocessable(self) -> Self {
        if self.status() != StatusCode::INTERNAL_SERVER_ERROR {
            return self;
        }
        // The error is still logged, since the cause may be the server's, such as a failing disk.
        tracing::warn!("{}", self.message);
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, self.into())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid | ErrorKind::Unsuitable => StatusCode::BAD_REQUEST,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Stale => StatusCode::PRECONDITION_FAILED,
            ErrorKind::Unauthorized => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Full => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::CommandNotFound | ErrorKind::NotExecutable => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            ErrorKind::Temporary => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<Problem> for Error {
    fn from(Problem { kind, message, hint, .. }: Problem) -> Self {
        Self { kind, message, hint }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        if status.is_server_error() {
            tracing::error!(status = self.status, "{}", self.message);
        }
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
