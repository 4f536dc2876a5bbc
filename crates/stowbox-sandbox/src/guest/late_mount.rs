//! Adds mounts to a sandbox that is already running.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::identity::HostUser;
use super::tree::MountRoot;
use super::{binds, root, sockets};
use crate::error::{StepContext, StepFailure};
use crate::spec::Spec;
use crate::sys::SingleThreaded;

pub(super) fn run(
    single_threaded: SingleThreaded,
    host_user: HostUser,
    spec: &Spec,
    namespaces: &[OwnedFd],
) -> Result<(), StepFailure> {
    const ENTER: &str = "enter the sandbox";
    let [user, mounts] = namespaces else { return Err(io::ErrorKind::InvalidInput).step(ENTER) };
    let sockets = sockets::bound_on_host(spec).step("list the host's sockets")?;
    if !host_user.replaces_root {
        // An unprivileged user may clone the host's mounts only from a copy that the sandbox owns.
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User)).step(ENTER)?;
        single_threaded.copy_mount_namespace().step(ENTER)?;
        root::leave_host_mounts()?;
    }
    let sources = binds::open(
        spec,
        &sockets,
        host_user.replaces_root.then_some((single_threaded, host_user)),
    )?;
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount)).step(ENTER)?;
    let root = MountRoot::current().step(ENTER)?;
    for source in sources {
        let step = format!("mount on {}", source.target.display());
        if !source.to_hide.is_empty() {
            return Err(io::Error::other("it holds a folder that must stay hidden")).step(step);
        }
        root.attach(&source).step(step)?;
    }
    Ok(())
}
