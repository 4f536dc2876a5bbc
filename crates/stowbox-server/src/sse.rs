//! Server-sent events from blocking code.

use std::convert::Infallible;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;
use stowbox_engine::{Engine, Error, ErrorKind, Result};
use tokio::sync::{mpsc, oneshot};

use crate::caller::{Caller, spawn_blocking};
use crate::problem::Problem;
use crate::revocation::Grant;

const BACKLOG: usize = 64;

/// The sending end of a stream. Sending waits for a slow reader.
pub(crate) struct Events {
    grant: Grant,
    sender: mpsc::Sender<Event>,
    opening: Option<oneshot::Sender<Result<()>>>,
}

impl Events {
    /// Sends the response headers. An error before this call becomes the HTTP response.
    pub(crate) fn open(&mut self) {
        if let Some(opening) = self.opening.take() {
            let _ = opening.send(Ok(()));
        }
    }

    pub(crate) fn send(&mut self, id: Option<u64>, data: &impl Serialize) -> Result<()> {
        self.check()?;
        self.open();
        let event = id.into_iter().fold(Event::default(), |event, id| event.id(id.to_string()));
        self.sender.blocking_send(event.data(json!(data).to_string())).map_err(|_| reader_left())
    }

    /// Fails if the reader has disconnected, or its token is revoked.
    pub(crate) fn check(&mut self) -> Result<()> {
        self.grant.check()?;
        if self.sender.is_closed() { Err(reader_left()) } else { Ok(()) }
    }
}

/// Streams the events that `work` sends, and then its result as the event `end` or `error`.
pub(crate) async fn stream<T: Serialize>(
    caller: &Caller,
    work: impl FnOnce(&Engine, &mut Events) -> Result<T> + Send + 'static,
) -> Result<Response, Problem> {
    let (sender, mut receiver) = mpsc::channel(BACKLOG);
    let (opening, opened) = oneshot::channel();
    let engine = caller.engine().clone();
    let mut events = Events { grant: caller.grant().clone(), sender, opening: Some(opening) };
    spawn_blocking(move || {
        let result = work(&engine, &mut events).and_then(|result| events.check().map(|()| result));
        let (name, data) = match (result, events.opening.take()) {
            (Err(error), Some(opening)) => return drop(opening.send(Err(error))),
            (Err(error), None) => ("error", json!(Problem::from(error))),
            (Ok(result), opening) => {
                drop(opening.map(|opening| opening.send(Ok(()))));
                ("end", json!(result))
            }
        };
        let _ = events.sender.blocking_send(Event::default().event(name).data(data.to_string()));
    });
    opened
        .await
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Failed, "the stream failed to start")))?;
    // Some clients and proxies hold the headers back until the body begins.
    let first = stream::iter([Event::default().comment("")]);
    let all = first.chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
    let events = Sse::new(all.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

fn reader_left() -> Error {
    Error::new(ErrorKind::Failed, "the reader has gone")
}
