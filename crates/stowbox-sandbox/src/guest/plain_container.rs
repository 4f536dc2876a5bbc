//! Plain-container mode: the guest cannot create namespaces, so its container is the sandbox.
//!
//! The keeper fills the container's mounts (see [`crate::SharedVolume`]) and creates its sockets.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::process::{WaitOptions, getpid, waitpid};

use super::credentials::AccountNamespaces;
use super::identity::HostUser;
use super::serve::{self, NamespaceFeatures};
use super::{NAMESPACES, confine, filters, root};
use crate::channel::Channel;
use crate::error::{StepContext, StepFailure};
use crate::limits::ProcessLimits;
use crate::protocol::Startup;
use crate::sys::{self, SingleThreaded, notify};
use crate::volume::{MountKind, SharedVolume};

/// Moves this process into new namespaces of every kind but PID.
pub(super) fn enter_namespaces(
    single_threaded: SingleThreaded,
    user: HostUser,
) -> Result<(), StepFailure> {
    single_threaded.unshare(NAMESPACES & !libc::CLONE_NEWPID).step("create namespaces")?;
    user.map_into(getpid())?;
    root::leave_host_mounts()
}

/// Returns why namespaces cannot be created, if so. A child process tries, since a process cannot
/// leave a namespace that turns out to be unusable.
pub(super) fn probe_namespaces(
    single_threaded: SingleThreaded,
    user: HostUser,
) -> Result<Option<StepFailure>, StepFailure> {
    const TRY: &str = "try namespaces";
    let (ours, theirs) = Channel::pair().step(TRY)?;
    let Some(child) = single_threaded.fork(0).step(TRY)? else {
        std::process::exit(
            theirs.send(&enter_namespaces(single_threaded, user).err()).is_err().into(),
        )
    };
    drop(theirs);
    waitpid(Some(child), WaitOptions::empty()).step(TRY)?;
    ours.receive().step(TRY)
}

/// Drops what privileges it can, and serves requests until the sandbox ends.
pub(super) fn finish_startup(
    single_threaded: SingleThreaded,
    keeper: &Channel,
) -> Result<(), StepFailure> {
    let limits: ProcessLimits = keeper.receive().step("read the sandbox's description")?;
    let accounts = AccountNamespaces::only_user(limits.open()?);
    let mounts =
        SharedVolume::FIXED_MOUNTS.into_iter().filter(|(_, kind)| *kind == MountKind::Writable);
    let writable = mounts.map(|(path, _)| path).chain(["dev", "proc"]);
    let writable = writable.map(|path| Path::new("/").join(path)).collect();
    // No host folder is mounted here, so every socket is the pod's own.
    if !confine::drop_privileges(writable, vec!["/".into()])? {
        // Only Landlock protects the image here, and the rescue's git needs it too.
        let missing = io::Error::other("without namespaces, it takes Linux 5.19 with Landlock on");
        return Err(missing).step("apply Landlock");
    }
    let signals = sys::redirect_signals().step("take over signals")?;
    let notify_fd =
        notify::install(filters::LOOPBACK_SOCKET).step("keep the sandbox to loopback")?;
    (keeper.send_with(&Startup::Ready { landlock: true }, &[notify_fd.as_fd()]))
        .step("answer the keeper")?;
    drop(notify_fd);
    serve::run(single_threaded, keeper, &signals, accounts, NamespaceFeatures::default());
    Ok(())
}
