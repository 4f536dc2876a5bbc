//! Carries an [`Order`] over a WebSocket: its input, its output, signals and its end.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket};
use futures_util::{SinkExt, StreamExt};
use stowbox_engine::living::{SIGHUP, SIGKILL};
use stowbox_engine::{Order, RunId, Steering, Stream, Update, WindowSize};
use tokio::sync::{mpsc, oneshot};

use crate::Caller;
use crate::wire::{FromClient, FromServer, INPUT_WINDOW};

/// How long a command has to answer the hang-up.
const GRACE: Duration = Duration::from_secs(3);
/// How long a run waits for its client. One that has died looks like one whose connection dropped.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(700);
const BACKLOG: usize = 32;

/// What there is to tell the client.
pub(crate) enum Said {
    Output(Stream, Vec<u8>),
    Other(FromServer),
}

/// Carries `order` out, and tells the client what `word` makes of each thing that there is to tell.
pub(crate) async fn relay(
    socket: WebSocket,
    caller: Caller,
    order: Order,
    word: fn(Said) -> Option<Message>,
) {
    let (is_unattended, is_command) = (order.is_unattended(), matches!(order, Order::Exec(..)));
    let (can_resume, mut admitted) = (matches!(order, Order::Run(..)), None);
    let (steering, terminal) = (Steering::default(), Arc::<Mutex<Option<File>>>::default());
    let (input, pieces) = mpsc::channel(INPUT_WINDOW);
    let mut said = start(&caller, order, &steering, Arc::clone(&terminal), pieces);
    let (mut to_client, mut from_client) = socket.split();

    let telling = async {
        while let Some(next) = said.recv().await {
            if let Said::Other(FromServer::Admitted(id)) = &next {
                admitted = Some(id.clone());
            }
            let is_last = matches!(next, Said::Other(FromServer::Ended(_)));
            if let Some(message) = word(next) {
                to_client.send(message).await?;
            }
            if is_last {
                break;
            }
        }
        to_client.close().await
    };
    // Only the client ends the input. After a dropped connection, a part would pass for the whole.
    let (mut input, mut has_had_input) = (Some(input), false);
    let listening = async {
        while let Some(Ok(message)) = from_client.next().await {
            match (message, &input) {
                (Message::Binary(bytes), Some(input)) => {
                    has_had_input = true;
                    let _ = input.send(bytes).await;
                }
                (Message::Text(text), _) => match serde_json::from_str(&text) {
                    Ok(FromClient::Resize { cols, rows }) => {
                        let terminal = terminal.lock().unwrap_or_else(PoisonError::into_inner);
                        let _ = terminal
                            .as_ref()
                            .map(|it| WindowSize { rows, columns: cols }.apply(it));
                    }
                    Ok(FromClient::Signal { signal }) => steering.signal(signal),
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
        told = telling => told.is_err(),
        is_cut_off = listening => is_cut_off,
        _ = caller.grant().ended() => true,
    };
    drop((to_client, from_client));
    // An agent that knows its task is not ended because a laptop went to sleep.
    if !is_cut_off || is_unattended {
        return;
    }
    let has_terminal = terminal.lock().unwrap_or_else(PoisonError::into_inner).is_some();
    let lacks_input = has_had_input && input.is_some() && !has_terminal;
    if let Some(id) = admitted.filter(|_| can_resume && !lacks_input) {
        tokio::select! {
            () = ended(&mut said) => return,
            () = abandoned(&caller, &id) => {}
            _ = caller.grant().ended() => {}
        }
    }
    steering.signal(SIGHUP);
    if is_command && tokio::time::timeout(GRACE, ended(&mut said)).await.is_err() {
        steering.signal(SIGKILL);
    }
    ended(&mut said).await;
}

/// Waits for the order's end. A client that comes back reads the log, so what is said can go.
async fn ended(said: &mut mpsc::Receiver<Said>) {
    while said.recv().await.is_some() {}
}

/// Returns once a run has gone too long without a client.
async fn abandoned(caller: &Caller, id: &RunId) {
    let mut last_seen = Instant::now();
    while last_seen.elapsed() < PATIENCE {
        tokio::time::sleep(POLL_INTERVAL).await;
        let id = id.clone();
        // While the database is away, no client can come back.
        if caller.call(move |engine| engine.is_attended(&id)).await.unwrap_or(true) {
            last_seen = Instant::now();
        }
    }
}

fn start(
    caller: &Caller,
    order: Order,
    steering: &Steering,
    terminal: Arc<Mutex<Option<File>>>,
    pieces: mpsc::Receiver<Bytes>,
) -> mpsc::Receiver<Said> {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    let (give_input, given) = oneshot::channel();
    let (engine, steering, acknowledge) =
        (caller.engine().clone(), steering.clone(), sender.downgrade());
    tokio::task::spawn_blocking(move || {
        given.blocking_recv().map(|input| feed(input, pieces, &acknowledge))
    });
    tokio::task::spawn_blocking(move || {
        let give_input = Mutex::new(Some(give_input));
        let outcome = engine.carry_out(order, &steering, &|attempt, update| {
            let said = match update {
                Update::Output(stream, bytes) => {
                    return drop(sender.blocking_send(Said::Output(stream, bytes)));
                }
                Update::Input(input) => {
                    let give = give_input.lock().unwrap_or_else(PoisonError::into_inner).take();
                    // A second handle on a pipe would keep it from ending.
                    let own = WindowSize::of(&input).and_then(|_| input.try_clone().ok());
                    *terminal.lock().unwrap_or_else(PoisonError::into_inner) = own;
                    drop(give.map(|give| give.send(input)));
                    FromServer::Input
                }
                Update::Admitted(id) => FromServer::Admitted(id),
                Update::Event(event) => FromServer::Event(attempt, event),
                Update::Note(note) => FromServer::Note(attempt, note),
                Update::Headway(headway) => FromServer::Headway(headway),
            };
            let _ = sender.blocking_send(Said::Other(said));
        });
        let _ = sender.blocking_send(Said::Other(FromServer::Ended(outcome)));
    });
    receiver
}

fn feed(mut input: File, mut pieces: mpsc::Receiver<Bytes>, acknowledge: &mpsc::WeakSender<Said>) {
    while let Some(piece) = pieces.blocking_recv()
        && input.write_all(&piece).is_ok()
        && let Some(acknowledge) = acknowledge.upgrade()
    {
        let _ = acknowledge.blocking_send(Said::Other(FromServer::Taken));
    }
}
