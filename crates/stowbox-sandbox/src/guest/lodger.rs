//! A guest whose container may make no namespaces. The container itself is then the sandbox.
//!
//! Its keeper fills the container's mounts (see [`crate::Lodging`]) and makes its sockets.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::process::{WaitOptions, getpid, waitpid};

use super::identity::HostUser;
use super::persona::Personas;
use super::serve::{self, Powers};
use super::{NAMESPACES, confine, filters, root};
use crate::channel::Channel;
use crate::error::{Failure, Step};
use crate::lodging::{Lodging, Place};
use crate::protocol::Startup;
use crate::restraints::Restraints;
use crate::sys::{self, SingleThreaded, notify};

/// Moves this process into new namespaces, all but that of process ids.
pub(super) fn enter_namespaces(alone: SingleThreaded, user: HostUser) -> Result<(), Failure> {
    alone.unshare(NAMESPACES & !libc::CLONE_NEWPID).step("create namespaces")?;
    user.map_into(getpid())?;
    root::leave_host_mounts()
}

/// Returns why namespaces cannot be had, if so. A child tries, since there is no way back from a
/// namespace that turns out to be of no use.
pub(super) fn refusal_of_namespaces(
    alone: SingleThreaded,
    user: HostUser,
) -> Result<Option<Failure>, Failure> {
    const TRY: &str = "try namespaces";
    let (ours, theirs) = Channel::pair().step(TRY)?;
    let Some(child) = alone.fork(0).step(TRY)? else {
        std::process::exit(theirs.send(&enter_namespaces(alone, user).err()).is_err().into())
    };
    drop(theirs);
    waitpid(Some(child), WaitOptions::empty()).step(TRY)?;
    ours.receive().step(TRY)
}

/// Gives up what it can, and serves until the sandbox ends.
pub(super) fn settle_in(alone: SingleThreaded, keeper: &Channel) -> Result<(), Failure> {
    let restraints: Restraints = keeper.receive().step("read the sandbox's description")?;
    let personas = Personas::only_user(restraints.open()?);
    let places = Lodging::PLACES.into_iter().filter(|(_, place)| *place == Place::Writable);
    let writable = places.map(|(path, _)| path).chain(["dev", "proc"]);
    let writable = writable.map(|path| Path::new("/").join(path)).collect();
    // No host folder is mounted here, so every socket is the pod's own.
    if !confine::drop_privileges(writable, vec!["/".into()])? {
        // Nothing else guards the image, and the rescue's cell needs it too.
        let missing = io::Error::other("without namespaces, it takes Linux 5.19 with Landlock on");
        return Err(missing).step("apply Landlock");
    }
    let signals = sys::redirect_signals().step("take over signals")?;
    let notices = notify::install(filters::TETHER).step("keep the sandbox to loopback")?;
    (keeper.send_with(&Startup::Ready { landlock: true }, &[notices.as_fd()]))
        .step("answer the keeper")?;
    drop(notices);
    serve::run(alone, keeper, &signals, personas, Powers::default());
    Ok(())
}
