//! The daemon's `Process` service: commands and terminals.

use std::collections::BTreeMap;

use axum::Router;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stowbox_engine::living::{
    Exit, Following, ProcessInfo, ProcessRequest, Report, SIGKILL, SIGTERM, Selector,
};
use stowbox_engine::{Engine, Stream, WindowSize};

use super::access::Inside;
use super::connect::{Incoming, Outgoing, out_of_time, streaming, unary};
use super::{Answer, Refusal};

pub(super) fn routes() -> Router<Engine> {
    let keepalive = || event(json!({"keepalive": {}}));
    Router::new()
        .route("/process.Process/Start", streaming(start, keepalive))
        .route("/process.Process/Connect", streaming(connect, keepalive))
        .route("/process.Process/StreamInput", streaming(stream_input, keepalive))
        .route("/process.Process/List", unary(list))
        .route("/process.Process/SendInput", unary(send_input))
        .route("/process.Process/CloseStdin", unary(close_stdin))
        .route("/process.Process/Update", unary(update))
        .route("/process.Process/SendSignal", unary(send_signal))
}

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
struct Pty {
    size: PtySize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PtySize {
    cols: u16,
    rows: u16,
}

impl From<Pty> for WindowSize {
    fn from(Pty { size }: Pty) -> Self {
        Self { rows: size.rows, columns: size.cols }
    }
}

/// The fields of every request to a process that runs.
#[derive(Deserialize)]
struct Order {
    process: Named,
    input: Option<Input>,
    pty: Option<Pty>,
    signal: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Named {
    Pid(u32),
    Tag(String),
}

impl From<Named> for Selector {
    fn from(named: Named) -> Self {
        match named {
            Named::Pid(pid) => Self::Pid(pid.try_into().unwrap_or(i32::MAX)),
            Named::Tag(tag) => Self::Tag(tag),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputEvent {
    Start { process: Named },
    Data { input: Input },
    Keepalive {},
}

fn start(inside: Inside, incoming: Incoming, outgoing: &Outgoing) -> Answer<()> {
    let Start { process, pty, tag, stdin } = incoming.only()?;
    let following = inside.living.start(ProcessRequest {
        command: [vec![process.cmd], process.args].concat(),
        env: process.envs,
        cwd: process.cwd.filter(|cwd| !cwd.is_empty()),
        user: inside.user.clone(),
        tag,
        terminal: pty.map(Into::into),
        has_input: stdin != Some(false),
        timeout: outgoing.timeout,
    })?;
    relay(&following, outgoing)
}

fn connect(inside: Inside, incoming: Incoming, outgoing: &Outgoing) -> Answer<()> {
    let following = inside.living.follow(incoming.only::<Order>()?.process.into())?;
    relay(&following, outgoing)
}

fn relay(following: &Following, outgoing: &Outgoing) -> Answer<()> {
    let ProcessInfo { pid, request } = &following.process;
    outgoing.send(&event(json!({"start": {"pid": pid}})))?;
    outgoing.wait_on(following.hang_up())?;
    loop {
        match following.report()? {
            Report::Output(stream, bytes) => {
                let name = match stream {
                    _ if request.terminal.is_some() => "pty",
                    Stream::Stdout => "stdout",
                    Stream::Stderr => "stderr",
                };
                outgoing.send(&event(json!({"data": {name: BASE64_STANDARD.encode(bytes)}})))?;
            }
            Report::Ended(ended) if ended.timed_out => return Err(out_of_time()),
            Report::Ended(ended) => return outgoing.send(&event(json!({"end": end(ended.exit)}))),
        }
    }
}

fn end(exit: Exit) -> Value {
    let (code, status) = match exit {
        Exit::Code(code) => (code, format!("exit status {code}")),
        Exit::Signal(SIGKILL) => (-1, "signal: killed".into()),
        Exit::Signal(SIGTERM) => (-1, "signal: terminated".into()),
        Exit::Signal(number) => (-1, format!("signal: {number}")),
    };
    let mut end = json!({"exitCode": code, "exited": code >= 0, "status": status});
    if code != 0 {
        end["error"] = status.into();
    }
    end
}

fn event(event: Value) -> Value {
    json!({"event": event})
}

fn list(inside: Inside, _: IgnoredAny) -> Answer<Value> {
    let describe = |ProcessInfo { pid, request }| {
        let ProcessRequest { command, env, cwd, tag, .. } = request;
        let (cmd, args) = command.split_first().unzip();
        json!({"pid": pid, "tag": tag, "config": {"cmd": cmd, "args": args, "envs": env, "cwd": cwd}})
    };
    Ok(json!({"processes": Value::from_iter(inside.living.processes()?.into_iter().map(describe))}))
}

fn stream_input(inside: Inside, mut incoming: Incoming, outgoing: &Outgoing) -> Answer<()> {
    let Some(InputEvent::Start { process }) = incoming.next()? else {
        return Err(Refusal::invalid("a stream of input must start by naming its process"));
    };
    let process = Selector::from(process);
    // This finds out at once whether there is such a process.
    inside.living.feed(process.clone(), &[])?;
    while let Some(event) = incoming.next()? {
        if let InputEvent::Data { input } = event {
            feed(&inside, process.clone(), input)?;
        }
    }
    outgoing.send(&json!({}))
}

fn send_input(inside: Inside, order: Order) -> Answer<Value> {
    let input = order.input.ok_or_else(|| Refusal::invalid("the request has no input"))?;
    feed(&inside, order.process.into(), input).map(|()| json!({}))
}

fn feed(inside: &Inside, process: Selector, input: Input) -> Answer<()> {
    let (Input::Stdin(text) | Input::Pty(text)) = input;
    let bytes = BASE64_STANDARD.decode(text).map_err(Refusal::invalid)?;
    Ok(inside.living.feed(process, &bytes)?)
}

fn close_stdin(inside: Inside, order: Order) -> Answer<Value> {
    inside.living.close_input(order.process.into())?;
    Ok(json!({}))
}

fn update(inside: Inside, order: Order) -> Answer<Value> {
    order.pty.map(|pty| inside.living.resize(order.process.into(), pty.into())).transpose()?;
    Ok(json!({}))
}

fn send_signal(inside: Inside, order: Order) -> Answer<Value> {
    let signal = match order.signal.as_deref() {
        Some("SIGNAL_SIGKILL") => SIGKILL,
        Some("SIGNAL_SIGTERM") => SIGTERM,
        _ => return Err(Refusal::invalid("the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")),
    };
    inside.living.signal(order.process.into(), signal)?;
    Ok(json!({}))
}
