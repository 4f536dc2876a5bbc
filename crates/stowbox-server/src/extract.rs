//! axum's extractors, with rejections that are [`Problem`]s.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stowbox_engine::Error;
use stowbox_util::text::decode;

use crate::problem::Problem;
use crate::wire::SUBPROTOCOL;

/// The size limit of a buffered request body.
pub(crate) const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_MESSAGE_BYTES: usize = MAX_BODY_BYTES;

/// A JSON body, whatever its `Content-Type` says.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let body =
            Bytes::from_request(request, state).await.map_err(|rejection| {
                match rejection.status() {
                    status @ StatusCode::PAYLOAD_TOO_LARGE => rejected(
                        status,
                        format!("the body is over the limit of {MAX_BODY_BYTES} bytes"),
                    ),
                    status => rejected(status, rejection.body_text()),
                }
            })?;
        Ok(Self(read_json(&body)?))
    }
}

/// Reads a body as JSON. An empty one, or `null`, reads as `{}`.
pub(crate) fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    let text = decode(body).map_err(|_| Error::invalid("the body is not UTF-8 text"))?;
    let text = match text.trim_ascii() {
        "" | "null" => "{}",
        text => text,
    };
    let read = axum::Json::from_bytes(text.as_bytes());
    read.map(|read| read.0).map_err(|rejection| Error::invalid(rejection.body_text()))
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

macro_rules! from_parts {
    ($($name:ident),*) => {$(
        pub(crate) struct $name<T>(pub(crate) T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
                let read = axum::extract::$name::from_request_parts(parts, state).await;
                read.map(|read| Self(read.0)).map_err(|rejection| rejected(rejection.status(), rejection.body_text()))
            }
        }
    )*};
}

from_parts!(Path, Query);

/// A request for a WebSocket.
pub(crate) struct Upgrade(pub(crate) WebSocketUpgrade);

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match WebSocketUpgrade::from_request_parts(parts, state).await {
            Ok(upgrade) => {
                Ok(Self(upgrade.protocols([SUBPROTOCOL]).max_message_size(MAX_MESSAGE_BYTES)))
            }
            Err(rejection) => Err(rejected(
                StatusCode::BAD_REQUEST,
                format!("this is a WebSocket: {}", rejection.body_text()),
            )),
        }
    }
}

fn rejected(status: StatusCode, message: String) -> Problem {
    Problem::new(status, Error::invalid(message))
}
