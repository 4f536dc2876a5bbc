//! The start-up of a sandbox, stage by stage. A step that fails stops the start.

mod binds;
mod cell;
mod confine;
mod container;
mod copy_on_write;
mod filters;
mod identity;
mod intercept;
mod late_mount;
mod lodger;
mod overlay;
mod persona;
mod reclaim;
mod root;
mod serve;
mod shepherd;
mod sockets;
mod tree;
mod unseal;

use std::io::{self, Read, Write};
use std::process::exit;

use crate::channel::Channel;
use crate::error::{Failure, Step};
use crate::protocol::{Errand, Startup};
use crate::restraints::Harness;
use crate::spec::Spec;
use crate::sys::{self, SingleThreaded};
use binds::Source;
pub use cell::{cell_main, in_cell};
pub use container::container_main;
use identity::HostUser;
use intercept::Interceptor;
use persona::Personas;
use serve::Powers;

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
    if let Err(report) = run_errand(&keeper) {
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

fn run_errand(keeper: &Channel) -> Result<(), Startup> {
    let alone = SingleThreaded::check().step("start the guest")?;
    let host_user = HostUser::choose();
    let frame = keeper.receive_frame().step("read the sandbox's description")?;
    match frame.message().step("read the sandbox's description")? {
        Errand::Launch(spec) => {
            return launch(alone, host_user.with(spec.subordinate_ids), spec, keeper);
        }
        Errand::HandIn(spec) => container::hand_in(alone, &spec, frame.descriptors)?,
        Errand::Mount(spec) => late_mount::run(alone, host_user, &spec, &frame.descriptors)?,
        Errand::Unseal { folder, most_bytes } => {
            unseal::run(alone, host_user, (&folder, most_bytes), &frame.descriptors)
                .step(format_args!("make {} writable", folder.display()))?;
        }
        Errand::CopyOnWrite { folder, layer } => {
            copy_on_write::run(host_user, &folder, &layer, &frame.descriptors)
                .step(format_args!("lay a writable layer over {}", folder.display()))?;
        }
        Errand::TryNamespaces => {
            let refusal = lodger::refusal_of_namespaces(alone, host_user)?;
            refusal.map_or(Ok(()), |refusal| Err(Startup::Denied(refusal)))?;
        }
        Errand::Reclaim(ids, folders) => reclaim::run(alone, host_user, ids, &folders)?,
    }
    Ok(keeper.send(&Startup::Done).step("answer the keeper")?)
}

/// Returns at once in the launcher, and when the sandbox ends in the guest.
fn launch(
    alone: SingleThreaded,
    host_user: HostUser,
    mut spec: Spec,
    keeper: &Channel,
) -> Result<(), Startup> {
    spec.binds.extend(binds::devices(spec.borrows_proc));
    let harness = spec.restraints.open()?;
    let sockets = sockets::bound_on_host(&spec).step("list the host's sockets")?;
    // Only the real root can map ids, and only before it enters the namespaces.
    let opened_by_root =
        host_user.is_stand_in.then(|| binds::open(&spec, &sockets, Some((alone, host_user))));
    let opened_by_root = opened_by_root.transpose()?;
    let (mut gate, mut opener) = io::pipe().step("make a pipe")?;

    // With CLONE_PARENT the guest is the keeper's child, so the launcher need not stay.
    let forked = alone.fork(NAMESPACES | libc::CLONE_PARENT);
    if let Some(guest) = forked.step("create namespaces").map_err(Startup::Denied)? {
        let has_subordinates = host_user.map_into(guest).map_err(Startup::Denied)?;
        keeper.send(&Startup::Launched { pid: guest.as_raw_pid() }).step("answer the keeper")?;
        return Ok(opener.write_all(&[has_subordinates.into()]).step("release the guest")?);
    }

    drop(opener);
    let mut has_subordinates = [0];
    if gate.read_exact(&mut has_subordinates).is_err() {
        // The launcher failed, and has said why.
        return Ok(());
    }
    drop(gate);
    spec.subordinate_ids = spec.subordinate_ids.filter(|_| has_subordinates == [1]);
    host_user.become_user().map_err(Startup::Denied)?;
    root::leave_host_mounts().map_err(Startup::Denied)?;
    let sources = opened_by_root.map_or_else(|| binds::open(&spec, &sockets, None), Ok)?;
    settle_in(alone, spec, sources, harness, keeper)
}

/// Builds the root, gives up every privilege, and serves until the sandbox ends.
fn settle_in(
    alone: SingleThreaded,
    spec: Spec,
    sources: Vec<Source>,
    harness: Harness,
    keeper: &Channel,
) -> Result<(), Startup> {
    let generated = root::build(&spec, sources)?;
    let has_low_ports = confine::prepare_network()?;
    let names = (!has_low_ports).then(intercept::listen_for_names).and_then(Result::ok);
    let personas = Personas::new(alone, harness, spec.subordinate_ids.is_some())?;
    let landlock =
        confine::drop_privileges(confine::writable_in(&spec), sockets::mounted_by_name(&spec))?;
    drop(spec);
    let signals = sys::redirect_signals().step("take over signals")?;
    keeper.send(&Startup::Ready { landlock }).step("answer the keeper")?;
    let powers = Powers { generated: Some(generated), interceptor: Interceptor::install(names) };
    serve::run(alone, keeper, &signals, personas, powers);
    Ok(())
}
