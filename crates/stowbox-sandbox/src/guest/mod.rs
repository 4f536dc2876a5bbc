//! The start-up of a sandbox, stage by stage. A step that fails stops the start.

mod binds;
mod confine;
mod container;
mod copy_on_write;
mod credentials;
mod filters;
mod identity;
mod intercept;
mod landlocked;
mod late_mount;
mod make_writable;
mod overlay;
mod plain_container;
mod reaper;
mod reclaim;
mod root;
mod serve;
mod sockets;
mod startup;
mod tree;

use std::io::{self, Read, Write};
use std::process::exit;

pub use container::container_main;
pub use landlocked::{landlock_command, landlock_main};

use crate::channel::Channel;
use crate::error::{StepContext, StepFailure};
use crate::protocol::{LauncherRequest, Startup};
use crate::spec::Spec;
use crate::sys::{self, SingleThreaded};
use identity::HostUser;
use startup::{NAMESPACES, finish_startup};

/// Runs the process that [`crate::Launcher`] started. Call it first thing in `main`.
pub fn guest_main() -> ! {
    sys::detach_from_caller();
    let Ok(keeper) = Channel::from_stdin() else { exit(1) };
    if let Err(report) = run_request(&keeper) {
        // If the keeper is gone too, the error has nowhere to go.
        let _ = keeper.send(&report);
        exit(1);
    }
    exit(0)
}

impl From<StepFailure> for Startup {
    fn from(failure: StepFailure) -> Self {
        Self::Failed(failure)
    }
}

fn run_request(keeper: &Channel) -> Result<(), Startup> {
    let single_threaded = SingleThreaded::check().step("start the guest")?;
    let host_user = HostUser::choose();
    let frame = keeper.receive_frame().step("read the sandbox's description")?;
    match frame.message().step("read the sandbox's description")? {
        LauncherRequest::Launch(spec) => {
            return launch(single_threaded, host_user.with(spec.subordinate_ids), spec, keeper);
        }
        LauncherRequest::SendMounts(spec) => {
            container::send_mounts(single_threaded, &spec, frame.descriptors)?
        }
        LauncherRequest::Mount(spec) => {
            late_mount::run(single_threaded, host_user, &spec, &frame.descriptors)?
        }
        LauncherRequest::MakeWritable { folder, max_bytes } => {
            make_writable::run(
                single_threaded,
                host_user,
                (&folder, max_bytes),
                &frame.descriptors,
            )
            .step(format_args!("make {} writable", folder.display()))?;
        }
        LauncherRequest::CopyOnWrite { folder, layer } => {
            copy_on_write::run(host_user, &folder, &layer, &frame.descriptors)
                .step(format_args!("lay a writable layer over {}", folder.display()))?;
        }
        LauncherRequest::TryNamespaces => {
            let refusal = plain_container::probe_namespaces(single_threaded, host_user)?;
            refusal.map_or(Ok(()), |refusal| Err(Startup::Denied(refusal)))?;
        }
        LauncherRequest::Reclaim(ids, folders) => {
            reclaim::run(single_threaded, host_user, ids, &folders)?
        }
    }
    Ok(keeper.send(&Startup::Done).step("answer the keeper")?)
}

/// Returns at once in the launcher, and when the sandbox ends in the guest.
fn launch(
    single_threaded: SingleThreaded,
    host_user: HostUser,
    mut spec: Spec,
    keeper: &Channel,
) -> Result<(), Startup> {
    spec.binds.extend(binds::devices(spec.borrows_proc));
    let limits = spec.limits.open()?;
    let sockets = sockets::bound_on_host(&spec).step("list the host's sockets")?;
    // Only the real root can map ids, and only before it enters the namespaces.
    let opened_by_root = host_user
        .replaces_root
        .then(|| binds::open(&spec, &sockets, Some((single_threaded, host_user))));
    let opened_by_root = opened_by_root.transpose()?;
    let (mut sync_reader, mut sync_writer) = io::pipe().step("make a pipe")?;

    // With CLONE_PARENT the guest is the keeper's child, so the launcher need not stay.
    let forked = single_threaded.fork(NAMESPACES | libc::CLONE_PARENT);
    if let Some(guest) = forked.step("create namespaces").map_err(Startup::Denied)? {
        let has_subordinates = host_user.map_into(guest).map_err(Startup::Denied)?;
        keeper.send(&Startup::Launched { pid: guest.as_raw_pid() }).step("answer the keeper")?;
        return Ok(sync_writer.write_all(&[has_subordinates.into()]).step("release the guest")?);
    }

    drop(sync_writer);
    let mut has_subordinates = [0];
    if sync_reader.read_exact(&mut has_subordinates).is_err() {
        // The launcher failed, and has reported the error.
        return Ok(());
    }
    drop(sync_reader);
    spec.subordinate_ids = spec.subordinate_ids.filter(|_| has_subordinates == [1]);
    host_user.become_user().map_err(Startup::Denied)?;
    root::leave_host_mounts().map_err(Startup::Denied)?;
    let sources = opened_by_root.map_or_else(|| binds::open(&spec, &sockets, None), Ok)?;
    finish_startup(single_threaded, spec, sources, limits, keeper)
}
