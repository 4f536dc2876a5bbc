//! The messages between a keeper and its guest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::command::{Command, Exit};
use crate::error::StepFailure;
use crate::spec::{Bind, GeneratedFile, Spec};
use crate::subordinate::SubordinateIds;

/// A request to the launcher process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LauncherRequest {
    Launch(Spec),
    /// Carries the user and mount namespaces of a running sandbox.
    Mount(Spec),
    /// Carries the socket and the user namespace of a guest in another container.
    SendMounts(Spec),
    /// Covers a folder with a writable copy in memory. Carries the namespaces, like `Mount`.
    MakeWritable {
        folder: PathBuf,
        max_bytes: Option<u64>,
    },
    /// Covers a folder with an overlay that writes to `layer`. Carries the namespaces, like
    /// `Mount`.
    CopyOnWrite {
        folder: PathBuf,
        layer: PathBuf,
    },
    /// Answered with `Denied` if namespaces cannot be created.
    TryNamespaces,
    /// Returns the files that subordinate ids own in these folders to the host user.
    Reclaim(SubordinateIds, Vec<PathBuf>),
}

/// The messages of the start-up stages, in order.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Startup {
    Launched {
        pid: i32,
    },
    /// From a guest in a container. Carries its user namespace and its pidfd.
    Hello {
        variables: BTreeMap<String, String>,
        /// Why the guest cannot create namespaces, if it cannot.
        refusal: Option<StepFailure>,
    },
    /// In a plain container, this carries the seccomp listener for `socket` calls.
    Ready {
        landlock: bool,
    },
    /// The answer to any request but `Launch`.
    Done,
    /// The kernel refused a namespace, or the first use of one.
    Denied(StepFailure),
    Failed(StepFailure),
}

/// A request to the guest. All but `Terminate` carry a socket for the reply.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum GuestRequest {
    Spawn(Command),
    Listen(SocketAddr),
    /// Returns a TCP socket that is not connected.
    Socket {
        is_ipv6: bool,
    },
    /// Returns the descriptors of a [`crate::TransparentProxy`]. Each [`PendingConnect`] then
    /// follows on the same socket.
    Intercept,
    Place(Vec<GeneratedFile>),
    /// Makes a mount point for each bind, which is a folder or a file, and returns the namespaces.
    Reserve(Vec<(Bind, bool)>),
    /// Returns the folders that a [`crate::StatsReader`] reads.
    Measure,
    /// Sends every process `SIGSTOP`, or `SIGCONT`.
    Freeze(bool),
    /// Kills every process but the guest.
    KillCommands,
    Terminate,
}

/// From the guest: a program is blocked in `connect`. Carries its socket.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PendingConnect {
    /// The id of the seccomp notification.
    pub(crate) id: u64,
    pub(crate) address: SocketAddr,
}

/// A request to the reaper of one command.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ReaperRequest {
    Signal(i32),
    EndDescendants { grace: Duration },
}

/// A reply from the guest or a reaper.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum GuestReply {
    /// Carries the listener, the namespaces or the folders.
    Done,
    /// Carries the command's stdio.
    Started {
        pid: i32,
    },
    Failed(StepFailure),
    CannotExecute {
        errno: i32,
    },
    Exited(Exit),
}
