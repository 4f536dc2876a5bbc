//! Runs a [`LaunchRequest`] for a WebSocket client, relaying its input, output, signals and result.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket};
use futures_util::{SinkExt, StreamExt};
use stowbox_engine::sandbox::{SIGHUP, SIGKILL};
use stowbox_engine::{LaunchRequest, RunId, SessionControl, Stream, Update, WindowSize};
use stowbox_util::lock;
use tokio::sync::{mpsc, oneshot};

use crate::caller::{Caller, spawn_blocking};
use crate::wire::{FromClient, FromServer, INPUT_WINDOW};

/// How long a command has between `SIGHUP` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(3);
/// How long a run waits for its client to reconnect. A dead client looks like a dropped connection.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(700);
const BACKLOG: usize = 32;

/// A message for the client, before it is encoded.
pub(crate) enum Outbound {
    Output(Stream, Vec<u8>),
    Other(FromServer),
}

/// Runs `launch`, and sends the client each message as `encode` formats it.
pub(crate) async fn relay(
    socket: WebSocket,
    caller: Caller,
    launch: LaunchRequest,
    encode: fn(Outbound) -> Option<Message>,
) {
    let (is_unattended, is_command) =
        (launch.is_unattended(), matches!(launch, LaunchRequest::Exec(..)));
    let (can_resume, mut admitted) = (matches!(launch, LaunchRequest::Run(..)), None);
    let (control, terminal) = (SessionControl::default(), Arc::<Mutex<Option<File>>>::default());
    let (input, chunks) = mpsc::channel(INPUT_WINDOW);
    let mut outbound = start(&caller, launch, &control, Arc::clone(&terminal), chunks);
    let (mut to_client, mut from_client) = socket.split();

    let sending = async {
        while let Some(next) = outbound.recv().await {
            if let Outbound::Other(FromServer::Admitted(id)) = &next {
                admitted = Some(id.clone());
            }
            let is_last = matches!(next, Outbound::Other(FromServer::Ended(_)));
            if let Some(message) = encode(next) {
                to_client.send(message).await?;
            }
            if is_last {
                break;
            }
        }
        to_client.close().await
    };
    // Only `EndOfInput` closes stdin, so that input cut by a dropped connection is not taken as
    // whole.
    let (mut input, mut has_had_input) = (Some(input), false);
    let receiving = async {
        while let Some(Ok(message)) = from_client.next().await {
            match (message, &input) {
                (Message::Binary(bytes), Some(input)) => {
                    has_had_input = true;
                    let _ = input.send(bytes).await;
                }
                (Message::Text(text), _) => match serde_json::from_str(&text) {
                    Ok(FromClient::Resize { cols, rows }) => {
                        let terminal = lock(&terminal);
                        let _ = terminal
                            .as_ref()
                            .map(|it| WindowSize { rows, columns: cols }.apply(it));
                    }
                    Ok(FromClient::Signal { signal }) => control.signal(signal),
                    Ok(FromClient::EndOfInput) => input = None,
                    Ok(FromClient::Detach) => return false,
                    Err(_) => {}
                },
                _ => {}
            }
        }
        true
    };
    let is_cut_off = tokio::select! {
        sent = sending => sent.is_err(),
        is_cut_off = receiving => is_cut_off,
        _ = caller.grant().ended() => true,
    };
    drop((to_client, from_client));
    // An unattended agent run continues when its connection drops, as when a laptop sleeps.
    if !is_cut_off || is_unattended {
        return;
    }
    let has_terminal = lock(&terminal).is_some();
    let lacks_input = has_had_input && input.is_some() && !has_terminal;
    if let Some(id) = admitted.filter(|_| can_resume && !lacks_input) {
        tokio::select! {
            () = ended(&mut outbound) => return,
            () = abandoned(&caller, &id) => {}
            _ = caller.grant().ended() => {}
        }
    }
    control.signal(SIGHUP);
    if is_command && tokio::time::timeout(GRACE, ended(&mut outbound)).await.is_err() {
        control.signal(SIGKILL);
    }
    ended(&mut outbound).await;
}

/// Discards messages until the work ends. A client that reconnects reads the log instead.
async fn ended(outbound: &mut mpsc::Receiver<Outbound>) {
    while outbound.recv().await.is_some() {}
}

/// Returns once a run has gone too long without a client.
async fn abandoned(caller: &Caller, id: &RunId) {
    let mut last_seen = Instant::now();
    while last_seen.elapsed() < RECONNECT_TIMEOUT {
        tokio::time::sleep(POLL_INTERVAL).await;
        let id = id.clone();
        // A database error counts as attended, since no client can reconnect during an outage.
        if caller.call(move |engine| engine.runs().has_client(&id)).await.unwrap_or(true) {
            last_seen = Instant::now();
        }
    }
}

fn start(
    caller: &Caller,
    launch: LaunchRequest,
    control: &SessionControl,
    terminal: Arc<Mutex<Option<File>>>,
    chunks: mpsc::Receiver<Bytes>,
) -> mpsc::Receiver<Outbound> {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    let (give_input, given) = oneshot::channel();
    let (engine, control, acknowledge) =
        (caller.engine().clone(), control.clone(), sender.downgrade());
    spawn_blocking(move || given.blocking_recv().map(|input| feed(input, chunks, &acknowledge)));
    spawn_blocking(move || {
        let give_input = Mutex::new(Some(give_input));
        let outcome = engine.runs().launch(launch, &control, &|attempt, update| {
            let outbound = match update {
                Update::Output(stream, bytes) => {
                    return drop(sender.blocking_send(Outbound::Output(stream, bytes)));
                }
                Update::Input(input) => {
                    let give = lock(&give_input).take();
                    // Only a terminal is cloned: a second handle on a pipe would prevent its end of
                    // file.
                    let own = WindowSize::of(&input).and_then(|_| input.try_clone().ok());
                    *lock(&terminal) = own;
                    drop(give.map(|give| give.send(input)));
                    FromServer::Input
                }
                Update::Admitted(id) => FromServer::Admitted(id),
                Update::Event(event) => FromServer::Event(attempt, event),
                Update::Note(note) => FromServer::Note(attempt, note),
                Update::Progress(progress) => FromServer::Progress(progress),
            };
            let _ = sender.blocking_send(Outbound::Other(outbound));
        });
        let _ = sender.blocking_send(Outbound::Other(FromServer::Ended(outcome)));
    });
    receiver
}

fn feed(
    mut input: File,
    mut chunks: mpsc::Receiver<Bytes>,
    acknowledge: &mpsc::WeakSender<Outbound>,
) {
    while let Some(chunk) = chunks.blocking_recv()
        && input.write_all(&chunk).is_ok()
        && let Some(acknowledge) = acknowledge.upgrade()
    {
        let _ = acknowledge.blocking_send(Outbound::Other(FromServer::Taken));
    }
}
