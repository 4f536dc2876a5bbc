//! Listens to the client that started the run, and to those that come to the keeper's socket.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use signal_hook::consts::SIGTERM;
use stowbox_sandbox::Channel;
use stowbox_util::lock;

use super::client::Client;
use super::{Happening, Keeper, checkpoints, exec, ports, task};
use crate::model::duration::after;
use crate::model::error::{Attempt, Result};
use crate::model::protocol::{Control, Reply, Request};
use crate::model::record::Ending;
use crate::run::byproducts;
use crate::state::home::make_folder;

pub(super) fn listen(keeper: &Arc<Keeper>) -> Result<()> {
    keeper.spawn(|keeper| follow_starter(&keeper));
    let (home, id) = (&keeper.run.home, &keeper.run.id);
    let listener = make_folder(&home.scratch(id))
        .and_then(|()| home.with_socket(id, UnixListener::bind))
        .cannot("make the keeper's socket")?;
    keeper.spawn(move |keeper| {
        for connection in listener.incoming() {
            match connection {
                Ok(socket) => {
                    drop(keeper.spawn(|keeper| serve(&keeper, OwnedFd::from(socket).into())))
                }
                // Out of descriptors, most likely; some will come back.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    });
    Ok(())
}

fn follow_starter(keeper: &Keeper) {
    let mut is_ending = false;
    follow(keeper, &keeper.client, |ending, exit_code| {
        if ending == Ending::ClientDied && keeper.outlives_client {
            return keeper.client.detach();
        }
        keeper.tell(Happening::End(ending, exit_code));
        if std::mem::replace(&mut is_ending, true) && ending == Ending::Interrupted {
            keeper.tell(Happening::Hurry);
        }
    });
}

/// Listens to a job's client until it goes, and calls `end` each time that it wants the job ended.
pub(super) fn follow(keeper: &Keeper, client: &Client, mut end: impl FnMut(Ending, Option<i32>)) {
    while let Some(control) = client.hear() {
        match control {
            Control::Detach => client.detach(),
            Control::Signal(signal) if control.ends_a_run() => {
                end(Ending::Interrupted, Some(128 + signal));
            }
            Control::Signal(signal) => lock(&keeper.job).signal(signal),
        }
    }
    if client.is_attached() {
        end(Ending::ClientDied, None);
    }
}

fn serve(keeper: &Arc<Keeper>, channel: Channel) {
    let Ok(request) = channel.receive() else { return };
    let client = Client::new(channel);
    // These wait for setup, but not for a check.
    if matches!(request, Request::Exec(_) | Request::SandboxApi(_))
        && keeper.ready().is_ok()
        && let Err(error) = byproducts::note_other_writer(&keeper.run)
    {
        return client.send(&Reply::Failed(error));
    }
    let done = match request {
        Request::Exec(request) => return exec::serve(keeper, &client, request),
        Request::Workspace(request) => {
            return client.send(
                &checkpoints::serve(keeper, request).map_or_else(Reply::Failed, Reply::Value),
            );
        }
        Request::SandboxApi(ask) => return super::sandbox_api::serve(keeper, client, ask),
        Request::Task(start) => return task::serve(keeper, &client, *start),
        Request::Dial(port) => return ports::serve_dial(keeper, &client, port),
        Request::Stop => {
            keeper.tell(Happening::End(Ending::Stopped, None));
            Ok(())
        }
        Request::Evict => {
            keeper.run.amend(|entry| entry.record.warn("its pod was evicted or deleted"));
            keeper.tell(Happening::End(Ending::Interrupted, Some(128 + SIGTERM)));
            Ok(())
        }
        Request::Extend(by) => extend(keeper, by),
        Request::Allow(rules) => {
            keeper.live().and_then(|live| live.network.allow(&live.sandbox, rules))
        }
    };
    client.send(&done.map_or_else(Reply::Failed, |()| Reply::Record(keeper.run.record().into())));
}

fn extend(keeper: &Keeper, by: Duration) -> Result<()> {
    keeper.run.update_with(|_, entry| {
        if entry.record.ending.is_some() {
            return Err(keeper.has_ended());
        }
        entry.record.deadline = after(entry.record.deadline, by);
        entry.progress.check_deadline(entry.record.deadline)
    })
}
