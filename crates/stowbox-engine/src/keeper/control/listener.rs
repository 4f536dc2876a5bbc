//! Serves the client that started the run, and those that connect to the keeper's socket.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use signal_hook::consts::SIGTERM;
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::protocol::{Reply, Request};
use stowbox_model::record::Ending;
use stowbox_sandbox::Channel;

use super::{exec, ports, task, workspace};
use crate::keeper::client::Client;
use crate::keeper::event::{KeeperEvent, ending_error};
use crate::keeper::sandbox_api::calls::SandboxApi;
use crate::keeper::shared::Keeper;
use crate::run::byproducts;
use crate::state::home::make_folder;

pub(crate) fn listen(keeper: &Arc<Keeper>, api: &Arc<SandboxApi>) -> Result<()> {
    keeper.spawn(|keeper| follow_starter(&keeper));
    let (home, id) = (&keeper.run.home, &keeper.run.id);
    let listener = make_folder(&home.scratch(id))
        .and_then(|()| home.with_socket(id, UnixListener::bind))
        .cannot("make the keeper's socket")?;
    let api = Arc::clone(api);
    keeper.spawn(move |keeper| {
        for connection in listener.incoming() {
            match connection {
                Ok(socket) => {
                    let api = Arc::clone(&api);
                    keeper.spawn(move |keeper| serve(&keeper, &api, OwnedFd::from(socket).into()));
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
    keeper.client.follow(&keeper.job, |ending, exit_code| {
        if ending == Ending::ClientDied && keeper.outlives_client {
            return keeper.client.detach();
        }
        keeper.notify(KeeperEvent::End(ending, exit_code));
        if std::mem::replace(&mut is_ending, true) && ending == Ending::Interrupted {
            keeper.notify(KeeperEvent::SkipGrace);
        }
    });
}

fn serve(keeper: &Arc<Keeper>, api: &SandboxApi, channel: Channel) {
    let Ok(request) = channel.receive() else { return };
    let client = Arc::new(Client::new(channel));
    if let Err(error) = answer(keeper, api, &client, request) {
        client.send(&Reply::Failed(error));
    }
}

fn answer(
    keeper: &Arc<Keeper>,
    api: &SandboxApi,
    client: &Arc<Client>,
    request: Request,
) -> Result<()> {
    // These wait for setup, but not for a check.
    if matches!(request, Request::Exec(_) | Request::SandboxApi(_)) && keeper.ready().is_ok() {
        byproducts::note_other_writer(&keeper.run)?;
    }
    match request {
        Request::Exec(request) => return exec::serve(keeper, client, request),
        Request::Workspace(request) => return workspace::serve(keeper, client, request),
        Request::SandboxApi(ask) => {
            api.serve(keeper, client, ask);
            return Ok(());
        }
        Request::Task(start) => return task::serve(keeper, client, *start),
        Request::Dial(port) => {
            return ports::dial(keeper, port).map(|it| client.send_descriptor(&it));
        }
        Request::Stop => keeper.notify(KeeperEvent::End(Ending::Stopped, None)),
        Request::Evict(reason) => {
            keeper.run.warn(reason);
            keeper.notify(KeeperEvent::End(Ending::Interrupted, Some(128 + SIGTERM)))
        }
        Request::Extend(by) => extend(keeper, by)?,
        Request::Allow(rules) => {
            keeper.running().and_then(|running| running.network.allow(&running.sandbox, rules))?
        }
    }
    client.send(&Reply::Record(keeper.run.record().into()));
    Ok(())
}

fn extend(keeper: &Keeper, by: Duration) -> Result<()> {
    keeper.run.update_with(|_, entry| {
        if entry.record.ending.is_some() {
            return Err(ending_error(&keeper.run));
        }
        entry.record.deadline = after(entry.record.deadline, by);
        entry.progress.check_deadline(entry.record.deadline)
    })
}
