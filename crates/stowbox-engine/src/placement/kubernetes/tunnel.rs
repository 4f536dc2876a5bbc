//! How a server reaches a keeper in a pod: the frames of a local connection, over a [`Wire`].
//!
//! A descriptor cannot cross a network. For each one that a keeper hands over, the pod keeps it under
//! a ticket, and the server's client gets a [proxy](super::descriptor_proxy) with a wire of its own.

use std::os::fd::OwnedFd;
use std::{io, thread};

use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::names::RunId;
use stowbox_sandbox::{Channel, Frame, WindowSize};

use super::descriptor_proxy;
use super::wire::{Side, Wire, WireReader, WireWriter, key_of};
use crate::state::database::{Database, PodRow, PodStage};
use crate::state::home::Home;

/// A frame that holds a [`Ticket`] for a descriptor of the next frame.
pub(super) const TICKET_TAG: u8 = u8::MAX;

/// A server's request to a pod. The first answer is a `Result<()>`.
#[derive(Serialize, Deserialize)]
pub(super) enum PodRequest {
    /// Checks that the pod is alive.
    Ping,
    /// A new connection to the keeper.
    Keeper,
    /// A new connection on which to ask about the workspace's files.
    Files,
    /// The connection of the client that started the run.
    Starter,
    /// The descriptor with this ticket's number.
    Descriptor(u64),
    /// Uploads every checkpoint so far.
    Upload,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub(super) number: u64,
    /// Its size, if it is a terminal.
    pub(super) terminal: Option<WindowSize>,
}

pub(super) fn send_request(home: &Home, pod: &PodRow, request: &PodRequest) -> io::Result<Wire> {
    let PodStage::Enrolled(address) = pod.stage else {
        return Err(io::ErrorKind::NotConnected.into());
    };
    let key = key_of(home, &pod.name).map_err(io::Error::other)?;
    let mut wire = Wire::dial(address, Side::Pod, &pod.name, &key)?;
    wire.set_timeout(None)?;
    wire.outgoing.send(request)?;
    wire.incoming.receive::<Result<()>>()?.map(|()| wire).map_err(io::Error::other)
}

pub(super) fn is_reachable(home: &Home, pod: &PodRow) -> bool {
    send_request(home, pod, &PodRequest::Ping).is_ok()
}

fn pod_of(home: &Home, id: &RunId) -> io::Result<PodRow> {
    let pod = Database::open(home).and_then(|database| database.pod_of(id));
    pod.map_err(io::Error::other)?.ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Returns when the bucket has every checkpoint that a run has taken.
pub(crate) fn request_upload(home: &Home, id: &RunId) -> Result<()> {
    let answered = pod_of(home, id).and_then(|pod| send_request(home, &pod, &PodRequest::Upload));
    let answered = answered.cannot(format_args!("have the pod of {id} upload"));
    answered.map(drop).map_err(Error::into_temporary)
}

/// Returns what acts as a local connection to a run's keeper, or to its file handler.
pub(super) fn connect(home: &Home, id: &RunId, wanted: &PodRequest) -> io::Result<Channel> {
    let (home, pod) = (home.clone(), pod_of(home, id)?);
    let wire = send_request(&home, &pod, wanted)?;
    let (ours, theirs) = Channel::pair()?;
    thread::Builder::new().spawn(move || relay(&home, &pod, wire, &theirs))?;
    Ok(ours)
}

/// Carries frames between a client and a pod, until both have finished.
pub(super) fn relay(home: &Home, pod: &PodRow, wire: Wire, client: &Channel) {
    let redeem = |bytes: &[u8]| {
        let Ticket { number, terminal } = serde_json::from_slice(bytes)?;
        descriptor_proxy::make(send_request(home, pod, &PodRequest::Descriptor(number))?, terminal)
    };
    let Wire { incoming, outgoing } = wire;
    thread::scope(|scope| {
        scope.spawn(|| send_frames(client, outgoing, |_, _| Ok(())));
        receive_frames(incoming, client, redeem);
    });
}

/// Sends on all that `from` says. Each frame goes through `prepare` first.
pub(super) fn send_frames(
    from: &Channel,
    mut to: WireWriter,
    prepare: impl Fn(&mut Frame, &mut WireWriter) -> io::Result<()>,
) {
    while let Ok(mut frame) = from.receive_frame() {
        let sent =
            prepare(&mut frame, &mut to).and_then(|()| to.send_bytes(frame.tag, &frame.bytes));
        if sent.is_err() {
            return from.close();
        }
    }
}

/// Passes on all that comes, with a descriptor from `redeem` for each ticket, and then closes `to`.
pub(super) fn receive_frames(
    mut from: WireReader,
    to: &Channel,
    redeem: impl Fn(&[u8]) -> io::Result<OwnedFd>,
) {
    let mut descriptors = Vec::new();
    while let Ok((tag, bytes)) = from.receive_bytes() {
        if tag == TICKET_TAG {
            // Without it, the client finds that the command takes no input.
            descriptors.extend(redeem(&bytes));
        } else {
            // Reading goes on regardless: closing a socket with unread bytes discards what it has sent.
            let _ =
                to.forward(&Frame { tag, bytes, descriptors: std::mem::take(&mut descriptors) });
        }
    }
    to.close();
}
