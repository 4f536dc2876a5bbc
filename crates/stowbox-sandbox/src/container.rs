//! The keeper's handle on a guest that is PID 1 of another container.
//!
//! The two share only a socket, and run as the same user. The keeper therefore owns the guest's
//! user namespace, and can send it mounts of its own files, so the guest's container needs no
//! volume. A plain container, which cannot create namespaces, does: see [`crate::SharedVolume`].

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::channel::Channel;
use crate::error::{Error, unexpected};
use crate::host_image::generated_etc;
use crate::process_id::wait_for_exit;
use crate::protocol::Startup;
use crate::spec::Spec;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The first message from a guest in a container.
#[derive(Debug)]
pub struct Handshake {
    /// The guest.
    pub container: Container,
    /// The environment of the guest's image, with its best shell as `SHELL`.
    pub variables: BTreeMap<String, String>,
    /// Why the guest cannot create namespaces, if it cannot.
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
    /// Connects to [`crate::container_main`]. Returns `None` if that is not listening yet.
    pub fn connect(socket: &Path) -> Result<Option<Handshake>, Error> {
        let Ok(stream) = UnixStream::connect(socket) else { return Ok(None) };
        let channel = Channel::from(OwnedFd::from(stream));
        channel.set_timeout(Some(TIMEOUT)).map_err(Error::Gone)?;
        let frame = channel.receive_frame().map_err(Error::Gone)?;
        match (frame.message().map_err(Error::Gone)?, <[OwnedFd; 2]>::try_from(frame.descriptors)) {
            (Startup::Hello { variables, refusal }, Ok([user_namespace, pidfd])) => {
                let container = Self { channel, user_namespace, pidfd };
                Ok(Some(Handshake { container, variables, refusal: refusal.map(Error::from) }))
            }
            (Startup::Failed(failure), _) => Err(failure.into()),
            _ => Err(unexpected()),
        }
    }

    /// Returns the descriptors to pass to [`Self::from_descriptors`] in another process.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.channel.as_fd(), self.user_namespace.as_fd(), self.pidfd.as_fd()]
    }

    /// Rebuilds a handle from [`Self::descriptors`].
    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let all = <[OwnedFd; 3]>::try_from(descriptors);
        let [channel, user_namespace, pidfd] = all.map_err(|_| io::ErrorKind::InvalidInput)?;
        Ok(Self { channel: channel.into(), user_namespace, pidfd })
    }

    /// Ends the guest, and waits until no process is left in its container.
    pub fn end(&self) {
        // A signal cannot reach a sibling PID namespace, but the guest exits when its socket
        // closes.
        self.channel.close();
        wait_for_exit(&self.pidfd, Some(TIMEOUT));
    }
}

impl Spec {
    /// Returns the spec for a [`Container`], whose guest adds its own image, read-only.
    pub fn container(shell: &str) -> Self {
        let links = [("/etc/mtab", "/proc/self/mounts"), ("/var/tmp", "/tmp")];
        let links = links.map(|(path, target)| (path.into(), target.into())).into();
        let mut spec = Self { files: generated_etc(), links, ..Self::default() };
        spec.add_user(shell, |_| None);
        spec.borrows_proc = true;
        spec
    }

    /// Returns the spec for a plain container, which keeps its own `/etc/hosts` and `resolv.conf`.
    pub fn plain_container(shell: &str) -> Self {
        let mut spec = Self::default();
        spec.add_user(shell, |_| None);
        spec
    }
}
