//! Starts file servers inside the sandbox, and keeps those that watch a folder for a polling caller.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use serde::de::DeserializeOwned;
use stowbox_model::names::RunId;
use stowbox_model::sandbox_api::error::{OpError, OpErrorKind, OpResult};
use stowbox_model::sandbox_api::files::{FileEvent, FileOp, WatchRequest};
use stowbox_util::lock;

use super::command::{command_as, spawn};
use crate::keeper::client::Client;
use crate::keeper::frames;
use crate::keeper::sandbox::monitor::ActivityGuard;
use crate::keeper::sandbox::{RunningSandbox, program};
use crate::keeper::shared::Keeper;
use crate::state::log::Stream;

/// A caller that forgets its watchers must not use up the host's.
const MAX_WATCHERS: usize = 64;

/// A file server inside the sandbox. It exits when its stdin or stdout is closed.
struct FileProcess {
    input: File,
    output: File,
    _active: ActivityGuard,
}

#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<String, Arc<Mutex<FileProcess>>>>);

/// Relays bytes between `client` and a new file server, until one of them disconnects.
pub(super) fn relay(
    keeper: &Keeper,
    running: &RunningSandbox,
    client: &Client,
    user: Option<&str>,
) -> OpResult<()> {
    let FileProcess { mut input, mut output, _active } = FileProcess::start(running, user)?;
    client.reply(Ok(()));
    thread::scope(|scope| {
        scope.spawn(move || {
            while let Some(bytes) = client.receive_bytes() {
                // If the server has exited, the other thread reports it.
                let _ = input.write_all(&bytes);
            }
            client.detach();
        });
        let mut buffer = vec![0; frames::CHUNK_BYTES];
        while let (true, Ok(count @ 1..)) = (client.is_attached(), output.read(&mut buffer)) {
            client.output(Stream::Stdout, &buffer[..count]);
        }
        drop(output);
        client.reply(Err::<(), _>(keeper.running().map_or_else(|_| OpError::gone(), |_| killed())));
        client.detach();
    });
    Ok(())
}

fn killed() -> OpError {
    OpError::new(OpErrorKind::Failed, "the process that works on files in the sandbox was killed")
}

impl FileProcess {
    fn start(running: &RunningSandbox, user: Option<&str>) -> OpResult<Self> {
        let mut command = command_as(running, user, program::own_command("files"))?;
        let home = std::mem::replace(&mut command.cwd, "/".into());
        command.env = [("HOME".into(), home.to_string_lossy().into_owned())].into();
        let active = running.monitor.mark_active();
        let process = spawn(running, command)?;
        let (input, output) = process.stdin.zip(process.stdout).ok_or_else(killed)?;
        Ok(Self { input, output, _active: active })
    }

    fn call<T: DeserializeOwned>(&mut self, message: &impl serde::Serialize) -> OpResult<T> {
        (frames::send(&mut self.input, message).and_then(|()| frames::receive(&mut self.output)))
            .map_err(|_| killed())?
    }
}

impl Watchers {
    pub(super) fn start(
        &self,
        running: &RunningSandbox,
        user: Option<&str>,
        watch: WatchRequest,
    ) -> OpResult<String> {
        if lock(&self.0).len() >= MAX_WATCHERS {
            let fault = format!("a sandbox may have {MAX_WATCHERS} watchers: stop one first");
            return Err(OpError::invalid(fault));
        }
        let mut server = FileProcess::start(running, user)?;
        server.call::<()>(&FileOp::Watch { watch, is_polled: true })?;
        let id = RunId::random()?.to_string();
        lock(&self.0).insert(id.clone(), Arc::new(Mutex::new(server)));
        Ok(id)
    }

    pub(super) fn poll(&self, id: &str) -> OpResult<Vec<FileEvent>> {
        let server = lock(&self.0).get(id).cloned().ok_or_else(|| no_such_watcher(id))?;
        lock(&server).call(&())
    }

    pub(super) fn remove(&self, id: &str) -> OpResult<()> {
        lock(&self.0).remove(id).map(drop).ok_or_else(|| no_such_watcher(id))
    }
}

fn no_such_watcher(id: &str) -> OpError {
    OpError::new(OpErrorKind::NotFound, format_args!("watcher {id:?} not found"))
}
