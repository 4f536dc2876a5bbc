//! A guest that is the first process of another container, as its keeper sees it.
//!
//! The two share nothing but a socket, and run as the same user. That makes the keeper the owner of
//! the guest's user namespace, so it can hand in mounts of its own files. The guest's container
//! therefore holds none of them, unless it may make no namespaces: see [`crate::Lodging`].

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::channel::Channel;
use crate::error::{Error, unexpected};
use crate::fence::wait_for_exit;
use crate::host_image::generated_etc;
use crate::protocol::Startup;
use crate::spec::Spec;

const PATIENCE: Duration = Duration::from_secs(60);

/// What a guest first says.
#[derive(Debug)]
pub struct Meeting {
    /// The guest.
    pub container: Container,
    /// The variables of its image, with the best shell that it has as `SHELL`.
    pub variables: BTreeMap<String, String>,
    /// Why it has no namespaces of its own, if it has none.
    pub refusal: Option<Error>,
}

/// A guest that waits for its [`Spec`].
#[derive(Debug)]
pub struct Container {
    pub(crate) channel: Channel,
    pub(crate) user_namespace: OwnedFd,
    pub(crate) pidfd: OwnedFd,
}

impl Container {
    /// Connects to [`crate::container_main`], unless it does not listen yet.
    pub fn meet(socket: &Path) -> Result<Option<Meeting>, Error> {
        let Ok(stream) = UnixStream::connect(socket) else { return Ok(None) };
        let channel = Channel::from(OwnedFd::from(stream));
        channel.set_timeout(Some(PATIENCE)).map_err(Error::Gone)?;
        let frame = channel.receive_frame().map_err(Error::Gone)?;
        match (frame.message().map_err(Error::Gone)?, <[OwnedFd; 2]>::try_from(frame.descriptors)) {
            (Startup::Met { variables, refusal }, Ok([user_namespace, pidfd])) => {
                let container = Self { channel, user_namespace, pidfd };
                Ok(Some(Meeting { container, variables, refusal: refusal.map(Error::from) }))
            }
            (Startup::Failed(failure), _) => Err(failure.into()),
            _ => Err(unexpected()),
        }
    }

    /// Returns what another process makes its own handle of, with [`Self::from_descriptors`].
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.channel.as_fd(), self.user_namespace.as_fd(), self.pidfd.as_fd()]
    }

    /// Takes what [`Self::descriptors`] gave.
    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let all = <[OwnedFd; 3]>::try_from(descriptors);
        let [channel, user_namespace, pidfd] = all.map_err(|_| io::ErrorKind::InvalidInput)?;
        Ok(Self { channel: channel.into(), user_namespace, pidfd })
    }

    /// Ends the guest, and waits until no process is left in its container.
    pub fn end(&self) {
        // No signal reaches into another PID namespace, but the guest ends with its socket.
        self.channel.close();
        wait_for_exit(&self.pidfd, Some(PATIENCE));
    }
}

impl Spec {
    /// Returns a root to which a [`Container`]'s guest adds its own image, read-only.
    pub fn container(shell: &str) -> Self {
        let links = [("/etc/mtab", "/proc/self/mounts"), ("/var/tmp", "/tmp")];
        let links = links.map(|(path, target)| (path.into(), target.into())).into();
        let mut spec = Self { files: generated_etc(), links, ..Self::default() };
        spec.add_user(shell, |_| None);
        spec.borrows_proc = true;
        spec
    }

    /// Returns what a guest with no namespaces has of that. Its network's files are the container's.
    pub fn lodger(shell: &str) -> Self {
        let mut spec = Self::default();
        spec.add_user(shell, |_| None);
        spec
    }
}
