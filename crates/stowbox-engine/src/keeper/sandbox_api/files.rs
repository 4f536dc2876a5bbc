//! Starts the helpers that work on files, and keeps those that watch for a caller who polls.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;

use serde::de::DeserializeOwned;
use stowbox_util::lock;

use super::{command_as, reply, spawn};
use crate::keeper::client::Client;
use crate::keeper::limits::Busy;
use crate::keeper::start::Live;
use crate::keeper::{Keeper, inside};
use crate::model::names::RunId;
use crate::model::sandbox_api::fault::{Fault, FaultKind, Outcome};
use crate::model::sandbox_api::files::{Change, Errand, Watch};
use crate::model::sandbox_api::frames;
use crate::state::log::Stream;

/// A caller that forgets its watchers must not use up the host's.
const MOST_WATCHERS: usize = 64;

/// It ends by itself when its stdin or stdout is closed.
struct Helper {
    input: File,
    output: File,
    _busy: Busy,
}

#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<String, Arc<Mutex<Helper>>>>);

/// Carries bytes between `client` and a new helper, until one of them goes.
pub(super) fn carry(
    keeper: &Keeper,
    live: &Live,
    client: &Client,
    user: Option<&str>,
) -> Outcome<()> {
    let Helper { mut input, mut output, _busy } = Helper::start(live, user)?;
    reply(client, Ok(()));
    thread::scope(|scope| {
        scope.spawn(move || {
            while let Some(bytes) = client.hear_bytes() {
                // If the helper has ended, the other thread says so.
                let _ = input.write_all(&bytes);
            }
            client.detach();
        });
        let mut buffer = vec![0; frames::CHUNK_BYTES];
        while let (true, Ok(count @ 1..)) = (client.is_attached(), output.read(&mut buffer)) {
            client.output(Stream::Stdout, &buffer[..count]);
        }
        drop(output);
        reply(client, Err::<(), _>(keeper.live().map_or_else(|_| Fault::gone(), |_| killed())));
        client.detach();
    });
    Ok(())
}

fn killed() -> Fault {
    Fault::new(FaultKind::Failed, "the process that works on files in the sandbox was killed")
}

impl Helper {
    fn start(live: &Live, user: Option<&str>) -> Outcome<Self> {
        let mut command = command_as(live, user, inside::own_command("files"))?;
        let home = std::mem::replace(&mut command.cwd, "/".into());
        command.env = [("HOME".into(), home.to_string_lossy().into_owned())].into();
        let busy = live.warden.busy();
        let process = spawn(live, command)?;
        let (input, output) = process.stdin.zip(process.stdout).ok_or_else(killed)?;
        Ok(Self { input, output, _busy: busy })
    }

    fn ask<T: DeserializeOwned>(&mut self, message: &impl serde::Serialize) -> Outcome<T> {
        (frames::send(&mut self.input, message).and_then(|()| frames::receive(&mut self.output)))
            .map_err(|_| killed())?
    }
}

impl Watchers {
    pub(super) fn start(&self, live: &Live, user: Option<&str>, watch: Watch) -> Outcome<String> {
        if lock(&self.0).len() >= MOST_WATCHERS {
            let fault = format!("a sandbox may have {MOST_WATCHERS} watchers: stop one first");
            return Err(Fault::invalid(fault));
        }
        let mut helper = Helper::start(live, user)?;
        helper.ask::<()>(&Errand::Watch { watch, is_polled: true })?;
        let id = RunId::random()?.to_string();
        lock(&self.0).insert(id.clone(), Arc::new(Mutex::new(helper)));
        Ok(id)
    }

    pub(super) fn poll(&self, id: &str) -> Outcome<Vec<Change>> {
        let helper = lock(&self.0).get(id).cloned().ok_or_else(|| no_such_watcher(id))?;
        lock(&helper).ask(&())
    }

    pub(super) fn remove(&self, id: &str) -> Outcome<()> {
        lock(&self.0).remove(id).map(drop).ok_or_else(|| no_such_watcher(id))
    }
}

fn no_such_watcher(id: &str) -> Fault {
    Fault::new(FaultKind::NotFound, format_args!("watcher {id:?} not found"))
}
