//! Answers programs inside the sandbox. Nothing that they say is trusted.

mod describe;
mod files;
mod sudo;
mod watch;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use stowbox_agents::HookCall;
use stowbox_sandbox::{Bind, GeneratedFile, Sandbox, Spec};

pub use files::serve_files;
pub(crate) use sudo::{RootSetup, set_user_name};
pub use sudo::{SUDO_ARGUMENT, Sudo};

use super::Keeper;
use super::network::listen_on;
use crate::model::error::{Attempt, Error, Result};
use crate::run::learnings;

/// The first argument with which stowbox's own program runs inside a sandbox.
pub const ARGUMENT: &str = "__inside";
pub(crate) const PORT: u16 = 61082;
/// A hook's report holds the whole result of its tool call.
pub(crate) const LONGEST_REQUEST: u64 = 16 << 20;

pub(crate) const TOOL_CALL_ENDED: u8 = b't';
pub(crate) const PROPOSE_LEARNING: u8 = b'l';
pub(crate) const PREPARE_ROOT: u8 = b'r';

/// Passes on an agent's report of a tool call, and returns when the checkpoint for it is taken.
pub fn tool_call_ended(report: impl Read) -> Result<()> {
    ask(TOOL_CALL_ENDED, report).map(drop)
}

/// Proposes a learning for the sandbox's project, and returns its id.
pub fn propose_learning(text: &str) -> Result<String> {
    ask(PROPOSE_LEARNING, text.as_bytes())
}

fn ask(kind: u8, text: impl Read) -> Result<String> {
    let exchange = || -> io::Result<Result<String>> {
        let mut keeper = TcpStream::connect((Ipv4Addr::LOCALHOST, PORT))?;
        keeper.write_all(&[kind])?;
        io::copy(&mut text.take(LONGEST_REQUEST), &mut keeper)?;
        keeper.shutdown(Shutdown::Write)?;
        Ok(serde_json::from_reader(io::BufReader::new(keeper))?)
    };
    exchange().cannot("reach the sandbox's keeper")?
}

pub(super) const PROGRAM: &str = "/opt/stowbox/libexec/stowbox";
const WRAPPED_PROGRAM: &str = "/opt/stowbox/host/stowbox";
const PATIENCE: Duration = Duration::from_secs(10);

/// What an agent runs after each tool call.
pub(super) fn hook() -> Vec<String> {
    own_command("hook")
}

/// Returns the arguments that run one of stowbox's own commands inside.
pub(super) fn own_command(name: &str) -> Vec<String> {
    [PROGRAM, ARGUMENT, name].map(String::from).into()
}

/// Returns a script that hands its arguments on to `command`.
pub(super) fn forwarder(path: &str, command: &str) -> GeneratedFile {
    GeneratedFile {
        executable: true,
        ..GeneratedFile::new(path, format!("#!/bin/sh\nexec {command} \"$@\"\n"))
    }
}

/// Puts the `stowbox` command inside.
pub(super) fn furnish(keeper: &Keeper, spec: &mut Spec) {
    spec.files.push(forwarder("/opt/stowbox/bin/stowbox", &format!("{PROGRAM} {ARGUMENT}")));
    if let Some(program) = keeper.guest.capabilities().program {
        return spec.files.push(forwarder(PROGRAM, program));
    }
    // After an upgrade the path is the new program's, which speaks the same few words.
    let program = fs::read_link("/proc/self/exe")
        .map(|path| path.to_string_lossy().replace(" (deleted)", ""));
    if let Some(program) = program.ok().filter(|path| fs::exists(path).unwrap_or(false)) {
        let wrapper = keeper.run.is_on_image().then(|| bring_libraries(spec)).flatten();
        let target = if wrapper.is_some() { WRAPPED_PROGRAM } else { PROGRAM };
        spec.binds.push(Bind::new(program, target, false));
        spec.files.extend(wrapper.map(|command| forwarder(PROGRAM, &command)));
    }
}

/// An image may have an older C library, or another. So the host's are shown too, and a command that
/// runs the program with them is returned. A static program needs none.
fn bring_libraries(spec: &mut Spec) -> Option<String> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let mapped = maps.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
    let libraries: BTreeSet<_> =
        mapped.filter_map(|path| path.rsplit_once('/')).filter(|it| it.1.contains(".so")).collect();
    let (home, loader) = libraries.iter().find(|(_, name)| name.starts_with("ld-"))?;
    let folders: BTreeSet<_> = libraries.iter().map(|(folder, _)| *folder).collect();
    let inside = |folder: &str| format!("/opt/stowbox/host{folder}");
    spec.binds.extend(folders.iter().map(|folder| Bind::system(folder, inside(folder))));
    let (home, path) = (inside(home), Vec::from_iter(folders.into_iter().map(inside)).join(":"));
    Some(format!("{home}/{loader} --library-path {path} {WRAPPED_PROGRAM}"))
}

/// Serves one request at a time, which bounds what the sandbox can make its keeper do.
pub(super) fn listen(keeper: &Arc<Keeper>, sandbox: &Sandbox) -> Result<()> {
    let listener = listen_on(sandbox, PORT)?;
    keeper.spawn(move |keeper| {
        for connection in listener.incoming() {
            let Ok(mut asker) = connection else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            let answer = serde_json::to_vec(&answer(&keeper, &asker)).unwrap_or_default();
            // An asker that has gone needs no answer.
            let _ = asker.write_all(&answer);
        }
    });
    Ok(())
}

fn answer(keeper: &Keeper, asker: &TcpStream) -> Result<String> {
    let mut request = Vec::new();
    (asker.set_read_timeout(Some(PATIENCE)))
        .and_then(|()| asker.take(LONGEST_REQUEST + 1).read_to_end(&mut request))
        .cannot("read the request")?;
    let (live, run) = (keeper.live()?, &keeper.run);
    let text = String::from_utf8_lossy(request.get(1..).unwrap_or_default());
    let text = live.masker.mask(&text);
    match request.first() {
        Some(&TOOL_CALL_ENDED) => live
            .timeline
            .call_ended(keeper, &live, HookCall::parse(text.as_bytes())?)
            .map(|()| String::new()),
        Some(&PROPOSE_LEARNING) => {
            let project = run.request.sandbox.project.as_deref();
            Ok(run
                .with_database(|database| learnings::propose(database, project, &run.id, &text))?
                .id)
        }
        Some(&PREPARE_ROOT) => {
            serde_json::to_string(live.superuser.prepare(&live.sandbox)).cannot("answer sudo")
        }
        _ => Err(Error::invalid("the keeper knows no such request")),
    }
}
