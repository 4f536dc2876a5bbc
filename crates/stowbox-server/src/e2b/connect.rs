//! The Connect protocol with its JSON codec, as far as the daemon's two services need it.
//!
//! A stream is made of envelopes: a byte of flags, a big-endian length and that much JSON.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};
use futures_util::{TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stowbox_engine::sandbox::CloseGuard;
use stowbox_engine::server::Authenticator;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::access::{DaemonCaller, DaemonSession};
use super::address::header_text;
use super::models::read;
use super::{E2bError, E2bResult, blocking};
use crate::revocation::Grant;

const MAX_MESSAGE_BYTES: usize = 32 << 20;
const LAST: u8 = 2;
/// The interval between keepalive messages.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Serves a unary method: one request message and one response message.
pub(super) fn unary<Q: DeserializeOwned + 'static>(
    method: fn(DaemonSession, Q) -> E2bResult<Value>,
) -> MethodRouter<Authenticator> {
    post(move |caller: DaemonCaller, body: Body| async move {
        let answer = async {
            let session = blocking(|| caller.authorize()).await?;
            let body = whole(body).await?;
            blocking(move || method(session, read(&body)?)).await
        };
        match answer.await {
            Ok(message) => Json(message).into_response(),
            Err(error) => (error.status, Json(error.to_rpc())).into_response(),
        }
    })
}

/// The messages of a streaming request.
pub(super) struct RequestStream(Box<dyn Read + Send>);

impl RequestStream {
    pub(super) fn next<Q: DeserializeOwned>(&mut self) -> E2bResult<Option<Q>> {
        let cut_short = |error| E2bError::invalid(format_args!("cannot read the request: {error}"));
        let (mut flags, mut length) = ([0], [0; 4]);
        if self.0.read(&mut flags).map_err(cut_short)? == 0 {
            return Ok(None);
        }
        self.0.read_exact(&mut length).map_err(cut_short)?;
        let length = u32::from_be_bytes(length) as usize;
        if flags != [0] || length > MAX_MESSAGE_BYTES {
            return Err(E2bError::invalid("a message must be uncompressed, and at most 32 MiB"));
        }
        let mut message = vec![0; length];
        self.0.read_exact(&mut message).map_err(cut_short)?;
        read(&message).map(Some)
    }

    /// Returns the single request message of a server-streaming method.
    pub(super) fn only<Q: DeserializeOwned>(mut self) -> E2bResult<Q> {
        let message = self.next()?.ok_or_else(|| E2bError::invalid("the request is empty"))?;
        // Reading to the end lets the connection be used again.
        let _ = self.0.read(&mut [0]);
        Ok(message)
    }
}

/// Sends the messages of a streaming response.
pub(super) struct ResponseStream {
    sender: mpsc::Sender<StreamItem>,
    /// The caller's `Connect-Timeout-Ms`.
    pub(super) timeout: Option<Duration>,
}

enum StreamItem {
    Message(Bytes),
    /// The method now blocks on a keeper. Dropping this handle wakes it if the caller disconnects.
    Waiting(CloseGuard),
    End(E2bResult<()>),
}

impl ResponseStream {
    /// Blocks while the caller is behind, and fails once the caller has disconnected.
    pub(super) fn send(&self, message: &Value) -> E2bResult<()> {
        self.take(StreamItem::Message(envelope(0, message)))
    }

    pub(super) fn wait_on(&self, close_guard: CloseGuard) -> E2bResult<()> {
        self.take(StreamItem::Waiting(close_guard))
    }

    fn take(&self, item: StreamItem) -> E2bResult<()> {
        self.sender.blocking_send(item).map_err(|_| E2bError::failed("the caller has left"))
    }
}

pub(super) fn deadline_exceeded() -> E2bError {
    E2bError::new(StatusCode::GATEWAY_TIMEOUT, "the deadline has passed")
}

/// Serves a streaming method. Each call has its own thread, since it may last for hours.
pub(super) fn streaming(
    method: fn(DaemonSession, RequestStream, &ResponseStream) -> E2bResult<()>,
    keepalive: fn() -> Value,
) -> MethodRouter<Authenticator> {
    post(move |caller: DaemonCaller, headers: HeaderMap, body: Body| async move {
        let timeout = header_text(&headers, "connect-timeout-ms").and_then(|it| it.parse().ok());
        let timeout = timeout.filter(|count| *count > 0).map(Duration::from_millis);
        let (sender, receiver) = mpsc::channel(4);
        let chunks = body.into_data_stream().map_err(io::Error::other);
        let incoming = RequestStream(Box::new(SyncIoBridge::new(StreamReader::new(chunks))));
        let (outgoing, grant) = (ResponseStream { sender, timeout }, caller.grant.clone());
        // If the thread cannot start, the sender is dropped and the relay reports an error.
        let _ = thread::Builder::new().spawn(move || {
            let end = caller.authorize().and_then(|session| method(session, incoming, &outgoing));
            outgoing.take(StreamItem::End(end))
        });
        let now = Instant::now();
        let deadline = timeout.and_then(|timeout| now.checked_add(timeout));
        let mut relay = Relay {
            receiver,
            grant,
            keepalive,
            deadline,
            next_heartbeat: now + HEARTBEAT,
            held: None,
        };
        // The headers wait for the first message, since some clients stop sending once they arrive.
        let first = relay.next().await;
        let envelopes = stream::unfold((Some(first), Some(relay)), async |(first, relay)| {
            let mut relay = relay?;
            let (bytes, is_last) = match first {
                Some(first) => first,
                None => relay.next().await,
            };
            Some((io::Result::Ok(bytes), (None, (!is_last).then_some(relay))))
        });
        ([(header::CONTENT_TYPE, "application/connect+json")], Body::from_stream(envelopes))
    })
}

struct Relay {
    receiver: mpsc::Receiver<StreamItem>,
    grant: Grant,
    keepalive: fn() -> Value,
    deadline: Option<Instant>,
    next_heartbeat: Instant,
    held: Option<CloseGuard>,
}

impl Relay {
    /// Returns the next envelope, and whether it is the last.
    async fn next(&mut self) -> (Bytes, bool) {
        let grant = self.grant.clone();
        let message = tokio::select! {
            message = self.next_message() => message,
            error = grant.ended() => Err(error.into()),
        };
        match message {
            Ok(Some(bytes)) => (bytes, false),
            Ok(None) => (envelope(LAST, &json!({})), true),
            Err(error) => (envelope(LAST, &json!({"error": error.to_rpc()})), true),
        }
    }

    async fn next_message(&mut self) -> E2bResult<Option<Bytes>> {
        loop {
            let now = Instant::now();
            if self.deadline.is_some_and(|deadline| deadline <= now) {
                return Err(deadline_exceeded());
            }
            if self.next_heartbeat <= now {
                self.next_heartbeat = now + HEARTBEAT;
                if self.held.is_some() {
                    return Ok(Some(envelope(0, &(self.keepalive)())));
                }
            }
            let until = self
                .deadline
                .map_or(self.next_heartbeat, |deadline| deadline.min(self.next_heartbeat));
            match timeout_at(until, self.receiver.recv()).await {
                Ok(Some(StreamItem::Message(bytes))) => return Ok(Some(bytes)),
                Ok(Some(StreamItem::Waiting(close_guard))) => self.held = Some(close_guard),
                Ok(Some(StreamItem::End(end))) => return end.map(|()| None),
                Ok(None) => return Err(E2bError::failed("the server cannot serve another stream")),
                Err(_) => {}
            }
        }
    }
}

async fn whole(body: Body) -> E2bResult<Bytes> {
    let too_long = |_| E2bError::invalid("the request was cut short, or is over 32 MiB");
    to_bytes(body, MAX_MESSAGE_BYTES).await.map_err(too_long)
}

fn envelope(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let length = u32::try_from(text.len()).unwrap_or(u32::MAX).to_be_bytes();
    [&[flags][..], &length, text.as_bytes()].concat().into()
}
