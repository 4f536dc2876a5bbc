//! The steps of a guest's start that every kind of sandbox shares.

use super::binds::DetachedMount;
use super::credentials::AccountNamespaces;
use super::intercept::{self, Interceptor};
use super::serve::{self, NamespaceFeatures};
use super::{confine, root, sockets};
use crate::channel::Channel;
use crate::error::StepContext;
use crate::limits::PreparedLimits;
use crate::protocol::Startup;
use crate::spec::Spec;
use crate::sys::{self, SingleThreaded};

pub(super) const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// Builds the root, drops every privilege, and serves requests until the sandbox ends.
pub(super) fn finish_startup(
    single_threaded: SingleThreaded,
    spec: Spec,
    sources: Vec<DetachedMount>,
    limits: PreparedLimits,
    keeper: &Channel,
) -> Result<(), Startup> {
    let generated = root::build(&spec, sources)?;
    let has_low_ports = confine::prepare_network()?;
    let dns_socket = (!has_low_ports).then(intercept::bind_dns).and_then(Result::ok);
    let accounts = AccountNamespaces::new(single_threaded, limits, spec.subordinate_ids.is_some())?;
    let landlock =
        confine::drop_privileges(confine::writable_in(&spec), sockets::mounted_by_name(&spec))?;
    drop(spec);
    let signals = sys::redirect_signals().step("take over signals")?;
    keeper.send(&Startup::Ready { landlock }).step("answer the keeper")?;
    let features = NamespaceFeatures {
        generated: Some(generated),
        interceptor: Interceptor::install(dns_socket),
    };
    serve::run(single_threaded, keeper, &signals, accounts, features);
    Ok(())
}
