//! Runs a [`LaunchRequest`] on a server over a WebSocket, with the same interface as the local
//! engine.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::mpsc as blocking;
use std::thread;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded, header};
use serde_json::json;
use stowbox_engine::{
    Attachment, Cannot, Control, Error, ErrorKind, LaunchRequest, LaunchResult, LogContent,
    OnUpdate, Record, Result, RunId, SessionControl, Stream, Update, WindowSize, http,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::Client;
use crate::wire::{FromClient, FromServer, INPUT_WINDOW};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The client pings, since proxies close idle connections.
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// How much of a run the listener has received, so that resuming from the log repeats nothing.
#[derive(Default)]
struct Received {
    run: Option<RunId>,
    events: usize,
    /// The bytes of stdout and of stderr.
    bytes: [usize; 2],
}

impl Received {
    /// Passes the listener the unseen part of a log entry. The log is replayed from its start.
    fn forward_unseen(&mut self, content: LogContent, on_update: OnUpdate) {
        match content {
            LogContent::Event(_) if self.events > 0 => self.events -= 1,
            LogContent::Event(event) => on_update(0, Update::Event(event)),
            LogContent::Output(stream, bytes) => {
                let known = &mut self.bytes[stream as usize - 1];
                let (old, new) = bytes.split_at(bytes.len().min(*known));
                *known -= old.len();
                on_update(0, Update::Output(stream, new.to_vec()));
            }
            LogContent::Cut(bytes) => {
                on_update(0, Update::Note(format!("The log leaves out {bytes} bytes")))
            }
        }
    }
}

/// An event while a run is followed through its log.
enum FollowEvent {
    Logged(LogContent),
    Ended(Result<Box<Record>>),
    /// A request to stop the run failed.
    NotStopped(Error),
    /// The user interrupted again, and no longer waits for the stop.
    SecondSignal,
}

impl Client {
    /// The remote form of [`stowbox_engine::Runs::launch`]. It waits if the server is full.
    pub fn launch(
        &self,
        launch: LaunchRequest,
        control: &SessionControl,
        on_update: OnUpdate,
    ) -> Result<LaunchResult> {
        let is_a_run = matches!(launch, LaunchRequest::Run(..));
        let mut has_waited = false;
        loop {
            let mut received = Received::default();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let ended = runtime.cannot("start a client")?.block_on(self.run_over_socket(
                &launch,
                control,
                on_update,
                &mut received,
            ));
            match (ended, &launch) {
                (Ok(Some(outcome)), _) => return Ok(outcome),
                (Ok(None), _) => {
                    let id = received
                        .run
                        .take()
                        .filter(|_| is_a_run)
                        .ok_or_else(|| self.connection_lost())?;
                    on_update(0, Update::Note("The connection dropped; the run goes on".into()));
                    return self.follow(&id, received, control, on_update);
                }
                (Err(error), _) if error.kind != ErrorKind::Full || !is_a_run => return Err(error),
                (_, LaunchRequest::Run(options, Attachment::Detached)) => {
                    return self.post(&["runs"], options).map(LaunchResult::Record);
                }
                (_, LaunchRequest::Run(options, _)) if launch.is_unattended() => {
                    let Record { id, .. } = self.post(&["runs"], options)?;
                    on_update(0, Update::Note(format!("The server is full, so {id} is queued")));
                    return self.follow(&id, received, control, on_update);
                }
                // A command needs its stdin, so it cannot wait in the server's queue.
                (Err(error), _) => {
                    if !std::mem::replace(&mut has_waited, true) {
                        on_update(0, Update::Note("The server is full; waiting for room".into()));
                    }
                    if stop_signals(control).recv_timeout(RETRY_INTERVAL).is_ok() {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Sends `launch` and relays its input and output. Returns `None` if the connection drops.
    async fn run_over_socket(
        &self,
        launch: &LaunchRequest,
        control: &SessionControl,
        on_update: OnUpdate<'_>,
        received: &mut Received,
    ) -> Result<Option<LaunchResult>> {
        let (mut to_server, mut from_server) = self.connect().await?.split();
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        let _ = outbox.send(Message::text(json!(launch).to_string()));
        let steered = outbox.clone();
        control.subscribe(move |message| {
            let _ = steered.send(text(&match message {
                Control::Signal(signal) => FromClient::Signal { signal },
                Control::Detach => FromClient::Detach,
            }));
        });
        let mut resizes = signal(SignalKind::window_change()).cannot("catch signals")?;
        let sending = async {
            loop {
                let message = tokio::select! {
                    Some(message) = outgoing.recv() => Some(message),
                    _ = resizes.recv() => WindowSize::of(io::stdout())
                        .map(|size| text(&FromClient::Resize { cols: size.columns, rows: size.rows })),
                    () = tokio::time::sleep(PING_INTERVAL) => Some(Message::Ping(Default::default())),
                };
                // A failed send is ignored, since the server's final message may still arrive.
                if let Some(message) = message {
                    let _ = to_server.send(message).await;
                }
            }
        };

        let (in_flight, acknowledged) = blocking::sync_channel(INPUT_WINDOW - 1);
        let receiving = async {
            while let Some(Ok(message)) = from_server.next().await {
                let (attempt, update) = match &message {
                    Message::Binary(frame) if !frame.is_empty() => {
                        let stream = if frame[0] == Stream::Stdout as u8 {
                            Stream::Stdout
                        } else {
                            Stream::Stderr
                        };
                        received.bytes[stream as usize - 1] += frame.len() - 1;
                        (0, Update::Output(stream, frame[1..].to_vec()))
                    }
                    Message::Text(text) => match serde_json::from_str(text) {
                        Ok(FromServer::Ended(outcome)) => return outcome.map(Some),
                        Ok(FromServer::Admitted(id)) => {
                            (0, Update::Admitted(received.run.insert(id).clone()))
                        }
                        Ok(FromServer::Input) => {
                            (0, Update::Input(input(outbox.clone(), in_flight.clone())?))
                        }
                        Ok(FromServer::Event(attempt, event)) => {
                            received.events += 1;
                            (attempt, Update::Event(event))
                        }
                        Ok(FromServer::Note(attempt, note)) => (attempt, Update::Note(note)),
                        Ok(FromServer::Progress(progress)) => (0, Update::Progress(progress)),
                        Ok(FromServer::Taken) => {
                            let _ = acknowledged.try_recv();
                            continue;
                        }
                        Err(_) => continue,
                    },
                    _ => continue,
                };
                on_update(attempt, update);
            }
            Ok(None)
        };
        tokio::select! {
            ended = receiving => ended,
            () = sending => Ok(None),
        }
    }

    async fn connect(&self) -> Result<WebSocketStream<Upgraded>> {
        let client = http::builder(&self.variables)?.http1_only().build().cannot("set up HTTPS")?;
        let request = (client.get(self.url(&["attach"], &())).headers(self.headers.clone()))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(
                self.error_from(response.status(), &response.bytes().await.unwrap_or_default())
            );
        }
        let upgraded = response.upgrade().await.map_err(|error| self.unreachable(error))?;
        Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await)
    }

    /// Replays the unseen part of a run's log, and follows the log until the run ends.
    fn follow(
        &self,
        id: &RunId,
        mut received: Received,
        control: &SessionControl,
        on_update: OnUpdate,
    ) -> Result<LaunchResult> {
        // Requests block while the server is down, so each gets a detached thread.
        let (sender, events) = blocking::sync_channel(0);
        let (client, run, notify) = (self.clone(), id.clone(), sender.clone());
        thread::spawn(move || {
            let ended = client.resume_log(run.as_str(), json!({"attend": true}), |entry| {
                notify.send(FollowEvent::Logged(entry.content)).cannot("pass on the log")
            });
            let _ = notify.send(FollowEvent::Ended(ended.map(Box::new)));
        });
        let (client, run, stop_signals) = (self.clone(), id.clone(), stop_signals(control));
        thread::spawn(move || {
            if stop_signals.recv().is_ok() {
                let notify = sender.clone();
                thread::spawn(move || client.stop(&run, &notify));
                let _ = stop_signals.recv().map(|()| drop(sender.send(FollowEvent::SecondSignal)));
            }
        });

        let mut has_warned = false;
        for next in events {
            match next {
                FollowEvent::Logged(content) => received.forward_unseen(content, on_update),
                FollowEvent::Ended(record) => return record.map(LaunchResult::Record),
                FollowEvent::NotStopped(_) if has_warned => {}
                FollowEvent::NotStopped(error) => {
                    has_warned = true;
                    let note =
                        format!("The run is not stopped yet: {error}. Ctrl-C again leaves it");
                    on_update(0, Update::Note(note));
                }
                FollowEvent::SecondSignal => break,
            }
        }
        Err(Error::new(ErrorKind::Temporary, format_args!("{id} may still be running"))
            .with_hint(format_args!("`stowbox stop {id}` ends it.")))
    }

    /// Stops a run, retrying temporary errors for as long as `notify` has a receiver.
    fn stop(&self, id: &RunId, notify: &blocking::SyncSender<FollowEvent>) {
        while let Err(error) = self.post::<Record>(&["runs", id.as_str(), "stop"], &()) {
            let is_final = error.kind != ErrorKind::Temporary;
            if notify.send(FollowEvent::NotStopped(error)).is_err() || is_final {
                return;
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }

    fn connection_lost(&self) -> Error {
        Error::new(
            ErrorKind::Temporary,
            format_args!("the connection to {} dropped", self.origin()),
        )
        .with_hint("`stowbox ps` shows what still runs.")
    }
}

/// Returns a pipe whose content goes to the server, no faster than the command reads it.
fn input(
    outbox: mpsc::UnboundedSender<Message>,
    in_flight: blocking::SyncSender<()>,
) -> Result<File> {
    let (mut reader, writer) = io::pipe().cannot("make a pipe")?;
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = reader.read(&mut buffer)
            && in_flight.send(()).is_ok()
        {
            let _ = outbox.send(Message::binary(buffer[..count].to_vec()));
        }
        let _ = outbox.send(text(&FromClient::EndOfInput));
    });
    Ok(OwnedFd::from(writer).into())
}

/// Returns a channel with a message for each signal that would end a run.
fn stop_signals(control: &SessionControl) -> blocking::Receiver<()> {
    let (sender, receiver) = blocking::channel();
    control.subscribe(move |message| {
        if message.ends_a_run() {
            let _ = sender.send(());
        }
    });
    receiver
}

fn text(message: &FromClient) -> Message {
    Message::text(json!(message).to_string())
}
