//! The start-up of a sandbox, stage by stage. A step that fails stops the start.

mod binds;
mod confine;
mod identity;
mod root;
mod serve;
mod shepherd;

use std::io::{self, Read, Write};
use std::process::exit;

use crate::channel::Channel;
use crate::error::{Failure, Step};
use crate::protocol::Startup;
use crate::spec::Spec;
use crate::sys::{self, SingleThreaded};
use identity::HostUser;

const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Runs the process that [`crate::Launcher`] started. Call it first thing in `main`.
pub fn guest_main() -> ! {
    sys::detach_from_caller();
    let Ok(keeper) = Channel::from_stdin() else { exit(1) };
    if let Err(report) = launch(&keeper) {
        // With the keeper gone too, there is nobody to tell.
        let _ = keeper.send(&report);
        exit(1);
    }
    exit(0)
}

impl From<Failure> for Startup {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Returns at once in the launcher, and when the sandbox ends in the guest.
fn launch(keeper: &Channel) -> Result<(), Startup> {
    let alone = SingleThreaded::check().step("start the guest")?;
    let spec: Spec = keeper.receive().step("read the sandbox's description")?;
    let host_user = HostUser::choose();
    // Only the real root can map ids, and only before it enters the namespaces.
    let opened_by_root =
        host_user.is_stand_in.then(|| binds::open(&spec, Some((alone, host_user))));
    let opened_by_root = opened_by_root.transpose()?;
    let (mut gate, mut opener) = io::pipe().step("make a pipe")?;

    // With CLONE_PARENT the guest is the keeper's child, so the launcher need not stay.
    let forked = alone.fork(NAMESPACES | libc::CLONE_PARENT);
    if let Some(guest) = forked.step("create namespaces").map_err(Startup::Denied)? {
        host_user.map_into(guest).map_err(Startup::Denied)?;
        keeper.send(&Startup::Launched { pid: guest.as_raw_pid() }).step("answer the keeper")?;
        return Ok(opener.write_all(b"1").step("release the guest")?);
    }

    drop(opener);
    if gate.read_exact(&mut [0]).is_err() {
        // The launcher failed, and has said why.
        return Ok(());
    }
    drop(gate);
    host_user.become_user().map_err(Startup::Denied)?;
    root::leave_host_mounts().map_err(Startup::Denied)?;
    let sources = opened_by_root.map_or_else(|| binds::open(&spec, None), Ok)?;
    let generated = root::build(&spec, sources)?;
    confine::prepare_network()?;
    let landlock = confine::drop_privileges(&spec)?;
    let signals = sys::redirect_signals().step("take over signals")?;
    keeper.send(&Startup::Ready { landlock }).step("answer the keeper")?;
    serve::run(alone, keeper, &signals, &generated);
    Ok(())
}
