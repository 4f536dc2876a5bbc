//! The daemon's `Process` service: commands and terminals.

use std::collections::BTreeMap;

use axum::Router;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stowbox_engine::sandbox::{
    Exit, ProcessEvent, ProcessInfo, ProcessRequest, ProcessStream, SIGKILL, SIGTERM, Selector,
};
use stowbox_engine::server::Authenticator;
use stowbox_engine::{Stream, WindowSize};

use super::access::DaemonSession;
use super::connect::{RequestStream, ResponseStream, deadline_exceeded, streaming, unary};
use super::{E2bError, E2bResult};

pub(super) fn routes() -> Router<Authenticator> {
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
    process: ProcessConfig,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProcessConfig {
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

/// The union of the fields of the requests about a running process.
#[derive(Deserialize)]
struct ProcessCall {
    process: ProcessSelector,
    input: Option<Input>,
    pty: Option<Pty>,
    signal: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ProcessSelector {
    Pid(u32),
    Tag(String),
}

impl From<ProcessSelector> for Selector {
    fn from(selector: ProcessSelector) -> Self {
        match selector {
            ProcessSelector::Pid(pid) => Self::Pid(pid.try_into().unwrap_or(i32::MAX)),
            ProcessSelector::Tag(tag) => Self::Tag(tag),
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
    Start { process: ProcessSelector },
    Data { input: Input },
    Keepalive {},
}

fn start(
    session: DaemonSession,
    incoming: RequestStream,
    outgoing: &ResponseStream,
) -> E2bResult<()> {
    let Start { process, pty, tag, stdin } = incoming.only()?;
    let stream = session.sandbox.start(ProcessRequest {
        command: [vec![process.cmd], process.args].concat(),
        env: process.envs,
        cwd: process.cwd.filter(|cwd| !cwd.is_empty()),
        user: session.user.clone(),
        tag,
        terminal: pty.map(Into::into),
        has_input: stdin != Some(false),
        timeout: outgoing.timeout,
    })?;
    relay(&stream, outgoing)
}

fn connect(
    session: DaemonSession,
    incoming: RequestStream,
    outgoing: &ResponseStream,
) -> E2bResult<()> {
    let stream = session.sandbox.follow(incoming.only::<ProcessCall>()?.process.into())?;
    relay(&stream, outgoing)
}

fn relay(stream: &ProcessStream, outgoing: &ResponseStream) -> E2bResult<()> {
    let ProcessInfo { pid, request } = &stream.process;
    outgoing.send(&event(json!({"start": {"pid": pid}})))?;
    outgoing.wait_on(stream.close_guard())?;
    loop {
        match stream.next_event()? {
            ProcessEvent::Output(stream, bytes) => {
                let name = match stream {
                    _ if request.terminal.is_some() => "pty",
                    Stream::Stdout => "stdout",
                    Stream::Stderr => "stderr",
                };
                outgoing.send(&event(json!({"data": {name: BASE64_STANDARD.encode(bytes)}})))?;
            }
            ProcessEvent::Ended(ended) if ended.timed_out => return Err(deadline_exceeded()),
            ProcessEvent::Ended(ended) => {
                return outgoing.send(&event(json!({"end": end(ended.exit)})));
            }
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

fn list(session: DaemonSession, _: IgnoredAny) -> E2bResult<Value> {
    let describe = |ProcessInfo { pid, request }| {
        let ProcessRequest { command, env, cwd, tag, .. } = request;
        let (cmd, args) = command.split_first().unzip();
        json!({"pid": pid, "tag": tag, "config": {"cmd": cmd, "args": args, "envs": env, "cwd": cwd}})
    };
    Ok(
        json!({"processes": Value::from_iter(session.sandbox.processes()?.into_iter().map(describe))}),
    )
}

fn stream_input(
    session: DaemonSession,
    mut incoming: RequestStream,
    outgoing: &ResponseStream,
) -> E2bResult<()> {
    let Some(InputEvent::Start { process }) = incoming.next()? else {
        return Err(E2bError::invalid("a stream of input must start by naming its process"));
    };
    let process = Selector::from(process);
    // An empty write fails at once if the process does not exist.
    session.sandbox.feed(process.clone(), &[])?;
    while let Some(event) = incoming.next()? {
        if let InputEvent::Data { input } = event {
            feed(&session, process.clone(), input)?;
        }
    }
    outgoing.send(&json!({}))
}

fn send_input(session: DaemonSession, call: ProcessCall) -> E2bResult<Value> {
    let input = call.input.ok_or_else(|| E2bError::invalid("the request has no input"))?;
    feed(&session, call.process.into(), input).map(|()| json!({}))
}

fn feed(session: &DaemonSession, process: Selector, input: Input) -> E2bResult<()> {
    let (Input::Stdin(text) | Input::Pty(text)) = input;
    let bytes = BASE64_STANDARD.decode(text).map_err(E2bError::invalid)?;
    Ok(session.sandbox.feed(process, &bytes)?)
}

fn close_stdin(session: DaemonSession, call: ProcessCall) -> E2bResult<Value> {
    session.sandbox.close_input(call.process.into())?;
    Ok(json!({}))
}

fn update(session: DaemonSession, call: ProcessCall) -> E2bResult<Value> {
    call.pty.map(|pty| session.sandbox.resize(call.process.into(), pty.into())).transpose()?;
    Ok(json!({}))
}

fn send_signal(session: DaemonSession, call: ProcessCall) -> E2bResult<Value> {
    let signal = match call.signal.as_deref() {
        Some("SIGNAL_SIGKILL") => SIGKILL,
        Some("SIGNAL_SIGTERM") => SIGTERM,
        _ => return Err(E2bError::invalid("the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")),
    };
    session.sandbox.signal(call.process.into(), signal)?;
    Ok(json!({}))
}
