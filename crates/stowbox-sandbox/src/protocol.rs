//! The messages between a keeper and its guest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Failure;
use crate::process::{Command, Exit};
use crate::spec::{Bind, File, Spec};
use crate::subordinate::SubordinateIds;

/// What a launcher is to do.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    Launch(Spec),
    /// Carries the user and mount namespaces of a running sandbox.
    Mount(Spec),
    /// Carries the socket and the user namespace of a guest in another container.
    HandIn(Spec),
    /// Carries the same. Covers a folder with a writable copy, which keeps its changes in memory.
    Unseal {
        folder: PathBuf,
        most_bytes: Option<u64>,
    },
    /// Carries the same. Covers a folder, and keeps its changes in the mount at `layer`.
    CopyOnWrite {
        folder: PathBuf,
        layer: PathBuf,
    },
    /// Is `Denied` where namespaces cannot be had.
    TryNamespaces,
    /// Takes back what subordinate ids own in these folders.
    Reclaim(SubordinateIds, Vec<PathBuf>),
}

/// What the start-up stages say, in this order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Startup {
    Launched {
        pid: i32,
    },
    /// From a guest in a container. Carries its user namespace and its pidfd.
    Met {
        variables: BTreeMap<String, String>,
        /// Why it has no namespaces of its own, if it has none.
        refusal: Option<Failure>,
    },
    /// From a guest with no namespaces, it carries the notices of its `socket` calls.
    Ready {
        landlock: bool,
    },
    /// The answer to any errand but a launch.
    Done,
    /// The kernel refused a namespace, or the first use of one.
    Denied(Failure),
    Failed(Failure),
}

/// To the guest. All but `Terminate` carry a socket, on which the answer comes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Spawn(Command),
    Listen(SocketAddr),
    /// Returns a TCP socket that is not connected.
    Socket {
        is_ipv6: bool,
    },
    /// Returns the parts of a [`crate::Switchboard`]. Each [`Call`] then follows on the same socket.
    Intercept,
    Place(Vec<File>),
    /// Makes a mount point for each bind, which is a folder or a file, and returns the namespaces.
    Reserve(Vec<(Bind, bool)>),
    /// Returns the folders of a [`crate::Gauge`].
    Measure,
    /// Stops every process, or lets them all go on.
    Freeze(bool),
    /// Kills every process but the guest.
    KillCommands,
    Terminate,
}

/// From the guest: a program waits in `connect`. Carries its socket.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    /// The kernel's name for the wait.
    pub(crate) id: u64,
    pub(crate) address: SocketAddr,
}

/// To the shepherd of one command.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Signal(i32),
    EndDescendants { grace: Duration },
}

/// From the guest or a shepherd.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Carries the listener, the namespaces or the folders.
    Done,
    /// Carries the command's stdio.
    Started {
        pid: i32,
    },
    Failed(Failure),
    CannotExecute {
        errno: i32,
    },
    Exited(Exit),
}
