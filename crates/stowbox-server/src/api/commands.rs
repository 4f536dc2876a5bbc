//! Commands in a running sandbox: to completion in one request, or over a WebSocket.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stowbox_engine::sandbox::SIGKILL;
use stowbox_engine::{
    Error, ExecRequest, ExecResult, LaunchRequest, LaunchResult, SessionControl, Stream, Terminal,
    Update, User, WindowSize,
};
use tracing::{Instrument, Span};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::Caller;
use crate::extract::{Json, Path, Query, Upgrade};
use crate::problem::Problem;
use crate::relay::{Outbound, relay};
use crate::state::Server;
use crate::wire::FromServer;

/// The cap on stdout and on stderr in a response.
const MAX_OUTPUT_BYTES: usize = 8 << 20;
const START_SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(exec))
        .routes(routes!(open_terminal))
        .routes(routes!(attach))
}

/// A command to run to its end.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Command)]
struct ExecBody {
    /// The program and its arguments.
    #[schema(min_items = 1)]
    command: Vec<String>,
    /// Variables on top of the sandbox's.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// The subfolder of the project to start in.
    #[schema(value_type = Option<String>)]
    workdir: Option<PathBuf>,
    /// After this long, such as `5m`, the command and its children are killed.
    #[serde(default, with = "stowbox_engine::duration::optional")]
    #[schema(value_type = Option<String>)]
    timeout: Option<Duration>,
    /// The user to run as. The default is the sandbox's own user.
    user: Option<User>,
    /// The command's standard input.
    stdin: Option<String>,
}

/// How a command ended, and what it wrote.
#[derive(Serialize, ToSchema)]
struct Completion {
    #[serde(flatten)]
    result: ExecResult,
    /// Standard output. Invalid UTF-8 is replaced.
    stdout: String,
    /// Standard error.
    stderr: String,
    /// Whether `stdout` or `stderr` was cut at 8 MiB.
    truncated: bool,
}

/// Kills the command when the request is dropped, as when the caller disconnects.
struct KillOnDrop(SessionControl);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.signal(SIGKILL);
    }
}

/// Run a command in a running sandbox, and wait for it
#[utoipa::path(post, path = "/sandboxes/{id}/exec", tag = "sandboxes", params(("id" = String, Path)),
    request_body = ExecBody, responses((status = OK, description = "It has ended", body = Completion)))]
async fn exec(
    caller: Caller,
    Path(id): Path<String>,
    Json(body): Json<ExecBody>,
) -> Result<Json<Completion>, Problem> {
    let ExecBody { command, env, workdir, timeout, user, mut stdin } = body;
    let request = ExecRequest { command, env, workdir, timeout, user, terminal: None };
    let control = SessionControl::default();
    let _guard = KillOnDrop(control.clone());
    let completion = caller.call(move |engine| {
        let (mut stdout, mut stderr, mut truncated) = (Vec::new(), Vec::new(), false);
        let result =
            engine.sandboxes().exec(&id, request)?.controlled_by(&control).wait(|update| {
                match update {
                    Update::Input(mut input) => drop(
                        stdin
                            .take()
                            .map(|text| thread::spawn(move || input.write_all(text.as_bytes()))),
                    ),
                    Update::Output(stream, bytes) => {
                        let kept = if stream == Stream::Stdout { &mut stdout } else { &mut stderr };
                        let room = MAX_OUTPUT_BYTES - kept.len();
                        truncated |= bytes.len() > room;
                        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
                    }
                    _ => {}
                }
            })?;
        let [stdout, stderr] =
            [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Completion { result, stdout, stderr, truncated })
    });
    completion.await.map(Json).map_err(Problem::unprocessable)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TerminalQuery {
    /// The terminal's width. The default is 80.
    cols: Option<u16>,
    /// The terminal's height. The default is 24.
    rows: Option<u16>,
}

/// Open a shell on a terminal
///
/// A WebSocket. Binary messages are the terminal's input and output. The client may send
/// `{"type":"resize","cols":N,"rows":N}`. The server ends with `{"type":"exit","exit_code":N}` or
/// `{"type":"error","message":"…"}`. A browser offers the subprotocols `stowbox` and `bearer.TOKEN`.
#[utoipa::path(get, path = "/sandboxes/{id}/terminal", tag = "sandboxes", params(("id" = String, Path), TerminalQuery),
    responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket")))]
async fn open_terminal(
    caller: Caller,
    Path(id): Path<String>,
    Query(TerminalQuery { cols, rows }): Query<TerminalQuery>,
    upgrade: Result<Upgrade, Problem>,
) -> Result<Response, Problem> {
    caller.engine().principal().check_may_write()?;
    let id = caller.call(move |engine| engine.runs().get(&id)).await?.id;
    let size = WindowSize { rows: rows.unwrap_or(24), columns: cols.unwrap_or(80) };
    let request = ExecRequest {
        command: ["sh", "-c", START_SHELL].map(String::from).into(),
        terminal: Some(Terminal { size, kind: "xterm-256color".into() }),
        ..ExecRequest::default()
    };
    let launch = LaunchRequest::Exec(id.to_string(), request);
    let attend = |socket| relay(socket, caller, launch, terminal_message);
    let span = Span::current();
    Ok(upgrade?.0.on_upgrade(move |socket| attend(socket).instrument(span)))
}

fn terminal_message(outbound: Outbound) -> Option<Message> {
    let last = match outbound {
        Outbound::Output(_, bytes) => return Some(Message::binary(bytes)),
        Outbound::Other(FromServer::Ended(Ok(LaunchResult::Exec(end)))) => {
            json!({"type": "exit", "exit_code": end.exit_code})
        }
        Outbound::Other(FromServer::Ended(Err(error))) => {
            json!({"type": "error", "message": error.explained()})
        }
        Outbound::Other(_) => return None,
    };
    Some(Message::text(last.to_string()))
}

/// Start a run or a command, and attach to it
///
/// The WebSocket through which the command line does `run`, `create` and `exec`. Other programs should
/// use the other routes.
#[utoipa::path(get, path = "/attach", tag = "runs", responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket")))]
async fn attach(caller: Caller, upgrade: Result<Upgrade, Problem>) -> Result<Response, Problem> {
    caller.engine().principal().check_may_write()?;
    let attend = async |mut socket: WebSocket| {
        let Some(Ok(first)) = socket.recv().await else { return };
        let launch = serde_json::from_slice(&first.into_data()).map_err(|error| {
            Error::invalid(format_args!("the server cannot read the request: {error}"))
                .with_hint("It may be older than this stowbox.")
        });
        match launch {
            Ok(launch) => {
                relay(socket, caller, launch, |outbound| Some(cli_message(outbound))).await
            }
            Err(error) => {
                drop(socket.send(cli_message(Outbound::Other(FromServer::Ended(Err(error))))).await)
            }
        }
    };
    let span = Span::current();
    Ok(upgrade?.0.on_upgrade(move |socket| attend(socket).instrument(span)))
}

fn cli_message(outbound: Outbound) -> Message {
    match outbound {
        Outbound::Output(stream, bytes) => Message::binary([&[stream as u8], &bytes[..]].concat()),
        Outbound::Other(other) => Message::text(json!(other).to_string()),
    }
}
