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
use stowbox_engine::Engine;
use stowbox_engine::living::HangUp;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::access::{Inside, Visitor, header_text};
use super::models::read;
use super::{Answer, Refusal, blocking};
use crate::revocation::Grant;

const LONGEST_MESSAGE: usize = 32 << 20;
const LAST: u8 = 2;
/// How often a stream says that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Serves a method that takes one message and gives one.
pub(super) fn unary<Q: DeserializeOwned + 'static>(
    method: fn(Inside, Q) -> Answer<Value>,
) -> MethodRouter<Engine> {
    post(move |visitor: Visitor, body: Body| async move {
        let answer = async {
            let inside = blocking(|| visitor.enter()).await?;
            let body = whole(body).await?;
            blocking(move || method(inside, read(&body)?)).await
        };
        match answer.await {
            Ok(message) => Json(message).into_response(),
            Err(refusal) => (refusal.status, Json(refusal.to_rpc())).into_response(),
        }
    })
}

/// The messages of a request that is a stream.
pub(super) struct Incoming(Box<dyn Read + Send>);

impl Incoming {
    pub(super) fn next<Q: DeserializeOwned>(&mut self) -> Answer<Option<Q>> {
        let cut_short = |error| Refusal::invalid(format_args!("cannot read the request: {error}"));
        let (mut flags, mut length) = ([0], [0; 4]);
        if self.0.read(&mut flags).map_err(cut_short)? == 0 {
            return Ok(None);
        }
        self.0.read_exact(&mut length).map_err(cut_short)?;
        let length = u32::from_be_bytes(length) as usize;
        if flags != [0] || length > LONGEST_MESSAGE {
            return Err(Refusal::invalid("a message must be uncompressed, and at most 32 MiB"));
        }
        let mut message = vec![0; length];
        self.0.read_exact(&mut message).map_err(cut_short)?;
        read(&message).map(Some)
    }

    /// Returns the one message of a method whose answer alone is a stream.
    pub(super) fn only<Q: DeserializeOwned>(mut self) -> Answer<Q> {
        let message = self.next()?.ok_or_else(|| Refusal::invalid("the request is empty"))?;
        // Reading to the end lets the connection be used again.
        let _ = self.0.read(&mut [0]);
        Ok(message)
    }
}

/// Takes the messages of an answer that is a stream.
pub(super) struct Outgoing {
    sender: mpsc::Sender<Step>,
    /// The time that the caller gives the call.
    pub(super) timeout: Option<Duration>,
}

enum Step {
    Message(Bytes),
    /// From now on the method waits on a keeper, and is woken if the caller leaves.
    Waiting(HangUp),
    End(Answer<()>),
}

impl Outgoing {
    /// Waits while the caller is behind, and fails once it has left.
    pub(super) fn send(&self, message: &Value) -> Answer<()> {
        self.take(Step::Message(envelope(0, message)))
    }

    pub(super) fn wait_on(&self, hang_up: HangUp) -> Answer<()> {
        self.take(Step::Waiting(hang_up))
    }

    fn take(&self, step: Step) -> Answer<()> {
        self.sender.blocking_send(step).map_err(|_| Refusal::failed("the caller has left"))
    }
}

pub(super) fn out_of_time() -> Refusal {
    Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the deadline has passed")
}

/// Serves a method that streams. It has a thread of its own, since it may last for hours.
pub(super) fn streaming(
    method: fn(Inside, Incoming, &Outgoing) -> Answer<()>,
    keepalive: fn() -> Value,
) -> MethodRouter<Engine> {
    post(move |visitor: Visitor, headers: HeaderMap, body: Body| async move {
        let timeout = header_text(&headers, "connect-timeout-ms").and_then(|it| it.parse().ok());
        let timeout = timeout.filter(|count| *count > 0).map(Duration::from_millis);
        let (sender, receiver) = mpsc::channel(4);
        let chunks = body.into_data_stream().map_err(io::Error::other);
        let incoming = Incoming(Box::new(SyncIoBridge::new(StreamReader::new(chunks))));
        let (outgoing, grant) = (Outgoing { sender, timeout }, visitor.grant.clone());
        // If there is no thread to be had, the sender is dropped, and the relay says so.
        let _ = thread::Builder::new().spawn(move || {
            let end = visitor.enter().and_then(|inside| method(inside, incoming, &outgoing));
            outgoing.take(Step::End(end))
        });
        let now = Instant::now();
        let deadline = timeout.and_then(|timeout| now.checked_add(timeout));
        let mut relay =
            Relay { receiver, grant, keepalive, deadline, beat: now + HEARTBEAT, held: None };
        // Some clients stop sending once the answer has begun.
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
    receiver: mpsc::Receiver<Step>,
    grant: Grant,
    keepalive: fn() -> Value,
    deadline: Option<Instant>,
    beat: Instant,
    held: Option<HangUp>,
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
            Err(refusal) => (envelope(LAST, &json!({"error": refusal.to_rpc()})), true),
        }
    }

    async fn next_message(&mut self) -> Answer<Option<Bytes>> {
        loop {
            let now = Instant::now();
            if self.deadline.is_some_and(|deadline| deadline <= now) {
                return Err(out_of_time());
            }
            if self.beat <= now {
                self.beat = now + HEARTBEAT;
                if self.held.is_some() {
                    return Ok(Some(envelope(0, &(self.keepalive)())));
                }
            }
            let until = self.deadline.map_or(self.beat, |deadline| deadline.min(self.beat));
            match timeout_at(until, self.receiver.recv()).await {
                Ok(Some(Step::Message(bytes))) => return Ok(Some(bytes)),
                Ok(Some(Step::Waiting(hang_up))) => self.held = Some(hang_up),
                Ok(Some(Step::End(end))) => return end.map(|()| None),
                Ok(None) => return Err(Refusal::failed("the server cannot serve another stream")),
                Err(_) => {}
            }
        }
    }
}

async fn whole(body: Body) -> Answer<Bytes> {
    let too_long = |_| Refusal::invalid("the request was cut short, or is over 32 MiB");
    to_bytes(body, LONGEST_MESSAGE).await.map_err(too_long)
}

fn envelope(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let length = u32::try_from(text.len()).unwrap_or(u32::MAX).to_be_bytes();
    [&[flags][..], &length, text.as_bytes()].concat().into()
}
