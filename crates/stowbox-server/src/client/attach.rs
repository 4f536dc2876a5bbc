//! Has a server carry out an [`Order`], so that it looks as if this machine did.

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
    Attachment, Attempt, Control, Error, ErrorKind, Listener, LogContent, Order, Outcome, Record,
    Result, RunId, Steering, Stream, Update, WindowSize, http,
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
/// Proxies close a connection that has been silent for long.
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// How much of a run the listener has had.
#[derive(Default)]
struct Heard {
    run: Option<RunId>,
    events: usize,
    /// The bytes of stdout and of stderr.
    bytes: [usize; 2],
}

impl Heard {
    /// Gives the listener what is new to it in an entry of the log, which is read from its start.
    fn pass_on(&mut self, content: LogContent, listener: Listener) {
        match content {
            LogContent::Event(_) if self.events > 0 => self.events -= 1,
            LogContent::Event(event) => listener(0, Update::Event(event)),
            LogContent::Output(stream, bytes) => {
                let known = &mut self.bytes[stream as usize - 1];
                let (old, new) = bytes.split_at(bytes.len().min(*known));
                *known -= old.len();
                listener(0, Update::Output(stream, new.to_vec()));
            }
            LogContent::Cut(bytes) => {
                listener(0, Update::Note(format!("The log leaves out {bytes} bytes")))
            }
        }
    }
}

/// What happens while a run is followed by its log.
enum News {
    Logged(LogContent),
    Ended(Result<Box<Record>>),
    /// A request to stop it has failed.
    NotStopped(Error),
    /// A second signal has come.
    Impatience,
}

impl Client {
    /// Does what [`stowbox_engine::Engine::carry_out`] does. If the server is full, the order waits its turn.
    pub fn carry_out(
        &self,
        order: Order,
        steering: &Steering,
        listener: Listener,
    ) -> Result<Outcome> {
        let is_a_run = matches!(order, Order::Run(..));
        let mut has_waited = false;
        loop {
            let mut heard = Heard::default();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let ended = runtime
                .cannot("start a client")?
                .block_on(self.attend(&order, steering, listener, &mut heard));
            match (ended, &order) {
                (Ok(Some(outcome)), _) => return Ok(outcome),
                (Ok(None), _) => {
                    let id = heard.run.take().filter(|_| is_a_run).ok_or_else(|| self.lost())?;
                    listener(0, Update::Note("The connection dropped; the run goes on".into()));
                    return self.follow(&id, heard, steering, listener);
                }
                (Err(error), _) if error.kind != ErrorKind::Full || !is_a_run => return Err(error),
                (_, Order::Run(options, Attachment::Detached)) => {
                    return self.post(&["runs"], options).map(Outcome::Record);
                }
                (_, Order::Run(options, _)) if order.is_unattended() => {
                    let Record { id, .. } = self.post(&["runs"], options)?;
                    listener(0, Update::Note(format!("The server is full, so {id} is queued")));
                    return self.follow(&id, heard, steering, listener);
                }
                // A command needs its stdin, so it cannot wait in the server's queue.
                (Err(error), _) => {
                    if !std::mem::replace(&mut has_waited, true) {
                        listener(0, Update::Note("The server is full; waiting for room".into()));
                    }
                    if endings(steering).recv_timeout(RETRY_INTERVAL).is_ok() {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// Returns nothing if the connection drops.
    async fn attend(
        &self,
        order: &Order,
        steering: &Steering,
        listener: Listener<'_>,
        heard: &mut Heard,
    ) -> Result<Option<Outcome>> {
        let (mut to_server, mut from_server) = self.connect().await?.split();
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        let _ = outbox.send(Message::text(json!(order).to_string()));
        let steered = outbox.clone();
        steering.heard_by(move |control| {
            let _ = steered.send(text(&match control {
                Control::Signal(signal) => FromClient::Signal { signal },
                Control::Detach => FromClient::Detach,
            }));
        });
        let mut resizes = signal(SignalKind::window_change()).cannot("catch signals")?;
        let speaking = async {
            loop {
                let message = tokio::select! {
                    Some(message) = outgoing.recv() => Some(message),
                    _ = resizes.recv() => WindowSize::of(io::stdout())
                        .map(|size| text(&FromClient::Resize { cols: size.columns, rows: size.rows })),
                    () = tokio::time::sleep(PING_INTERVAL) => Some(Message::Ping(Default::default())),
                };
                // If this fails, the server's last words may still be on their way.
                if let Some(message) = message {
                    let _ = to_server.send(message).await;
                }
            }
        };

        let (on_its_way, arrived) = blocking::sync_channel(INPUT_WINDOW - 1);
        let hearing = async {
            while let Some(Ok(message)) = from_server.next().await {
                let (attempt, update) = match &message {
                    Message::Binary(frame) if !frame.is_empty() => {
                        let stream = if frame[0] == Stream::Stdout as u8 {
                            Stream::Stdout
                        } else {
                            Stream::Stderr
                        };
                        heard.bytes[stream as usize - 1] += frame.len() - 1;
                        (0, Update::Output(stream, frame[1..].to_vec()))
                    }
                    Message::Text(text) => match serde_json::from_str(text) {
                        Ok(FromServer::Ended(outcome)) => return outcome.map(Some),
                        Ok(FromServer::Admitted(id)) => {
                            (0, Update::Admitted(heard.run.insert(id).clone()))
                        }
                        Ok(FromServer::Input) => {
                            (0, Update::Input(input(outbox.clone(), on_its_way.clone())?))
                        }
                        Ok(FromServer::Event(attempt, event)) => {
                            heard.events += 1;
                            (attempt, Update::Event(event))
                        }
                        Ok(FromServer::Note(attempt, note)) => (attempt, Update::Note(note)),
                        Ok(FromServer::Headway(headway)) => (0, Update::Headway(headway)),
                        Ok(FromServer::Taken) => {
                            let _ = arrived.try_recv();
                            continue;
                        }
                        Err(_) => continue,
                    },
                    _ => continue,
                };
                listener(attempt, update);
            }
            Ok(None)
        };
        tokio::select! {
            ended = hearing => ended,
            () = speaking => Ok(None),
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
                self.refusal(response.status(), &response.bytes().await.unwrap_or_default())
            );
        }
        let upgraded = response.upgrade().await.map_err(|error| self.unreachable(error))?;
        Ok(WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await)
    }

    /// Passes on from a run's log what has not been heard, until the run has ended.
    fn follow(
        &self,
        id: &RunId,
        mut heard: Heard,
        steering: &Steering,
        listener: Listener,
    ) -> Result<Outcome> {
        // Requests block for as long as the server is away, so each has a thread that can be left behind.
        let (teller, news) = blocking::sync_channel(0);
        let (client, run, tell) = (self.clone(), id.clone(), teller.clone());
        thread::spawn(move || {
            let ended = client.resume_log(run.as_str(), json!({"attend": true}), |entry| {
                tell.send(News::Logged(entry.content)).cannot("pass on the log")
            });
            let _ = tell.send(News::Ended(ended.map(Box::new)));
        });
        let (client, run, endings) = (self.clone(), id.clone(), endings(steering));
        thread::spawn(move || {
            if endings.recv().is_ok() {
                let tell = teller.clone();
                thread::spawn(move || client.stop(&run, &tell));
                let _ = endings.recv().map(|()| drop(teller.send(News::Impatience)));
            }
        });

        let mut has_said_so = false;
        for next in news {
            match next {
                News::Logged(content) => heard.pass_on(content, listener),
                News::Ended(record) => return record.map(Outcome::Record),
                News::NotStopped(_) if has_said_so => {}
                News::NotStopped(error) => {
                    has_said_so = true;
                    let note =
                        format!("The run is not stopped yet: {error}. Ctrl-C again leaves it");
                    listener(0, Update::Note(note));
                }
                News::Impatience => break,
            }
        }
        Err(Error::new(ErrorKind::Temporary, format_args!("{id} may still be running"))
            .with_hint(format_args!("`stowbox stop {id}` ends it.")))
    }

    /// Stops a run, trying for as long as that may help and somebody waits for it.
    fn stop(&self, id: &RunId, tell: &blocking::SyncSender<News>) {
        while let Err(error) = self.post::<Record>(&["runs", id.as_str(), "stop"], &()) {
            let is_final = error.kind != ErrorKind::Temporary;
            if tell.send(News::NotStopped(error)).is_err() || is_final {
                return;
            }
            thread::sleep(RETRY_INTERVAL);
        }
    }

    fn lost(&self) -> Error {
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
    on_its_way: blocking::SyncSender<()>,
) -> Result<File> {
    let (mut reader, writer) = io::pipe().cannot("make a pipe")?;
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = reader.read(&mut buffer)
            && on_its_way.send(()).is_ok()
        {
            let _ = outbox.send(Message::binary(buffer[..count].to_vec()));
        }
        let _ = outbox.send(text(&FromClient::EndOfInput));
    });
    Ok(OwnedFd::from(writer).into())
}

/// Returns a channel with a message for each signal that would end a run.
fn endings(steering: &Steering) -> blocking::Receiver<()> {
    let (sender, receiver) = blocking::channel();
    steering.heard_by(move |control| {
        if control.ends_a_run() {
            let _ = sender.send(());
        }
    });
    receiver
}

fn text(message: &FromClient) -> Message {
    Message::text(json!(message).to_string())
}
