//! The guest's last privileged steps, and the dropping of privileges, which commands inherit.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities,
    set_no_new_privs,
};

use super::filters;
use super::root::GENERATED_FOLDERS;
use crate::error::{StepContext, StepFailure};
use crate::host_image::HOSTNAME;
use crate::spec::{BindAccess, Spec};
use crate::sys;

/// Sets the host name and starts loopback. Returns whether ports below 1024 need no capability.
pub(super) fn prepare_network() -> Result<bool, StepFailure> {
    rustix::system::sethostname(HOSTNAME.as_bytes()).step("set the host name")?;
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None).step("start loopback")?;
    sys::bring_loopback_up(socket.as_fd()).step("start loopback")?;
    // This lets servers use port 80. It is optional: some containers' /proc/sys is read-only.
    Ok(fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").is_ok())
}

/// Drops capabilities, and applies Landlock and seccomp. Returns whether Landlock is enforced. Unix
/// sockets that were bound outside stay reachable only under `sockets`.
pub(super) fn drop_privileges(
    writable: Vec<PathBuf>,
    sockets: Vec<PathBuf>,
) -> Result<bool, StepFailure> {
    keep_only(CapabilitySet::empty()).step("drop capabilities")?;
    // Commands have the guest's uid. This keeps them out of its memory and descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect the guest")?;
    set_no_new_privs(true).step("forbid new privileges")?;

    let landlock =
        restrict_paths(writable, sockets).map_err(io::Error::other).step("apply Landlock")?;
    // Each command adds the other filters: see `ProcessCredentials`.
    filters::apply(filters::ALLOW).step("apply the seccomp filter")?;
    Ok(landlock)
}

/// Drops every capability but `kept`, for this process and all that it runs.
pub(super) fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    let each = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    // The kernel refuses the first number past its last capability.
    each.filter(|capability| !kept.contains(*capability))
        .take_while(|capability| remove_capability_from_bounding_set(*capability).is_ok())
        .for_each(drop);
    let inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?)
}

/// Returns the folders that the guest or a command may have to write.
pub(super) fn writable_in(spec: &Spec) -> Vec<PathBuf> {
    let binds = spec.binds.iter().filter(|bind| bind.access == BindAccess::Writable);
    // A rule for `/usr/local` itself would not reach root's writable copy, which is mounted later.
    // The same goes for the layer over the package cache.
    let own = ["/tmp", "/dev", "/proc", "/usr", "/var/cache"]
        .into_iter()
        .chain(GENERATED_FOLDERS)
        .map(Path::new);
    let image = spec
        .overlay
        .iter()
        .flat_map(|_| spec.folders.iter().map(|it| &**it).chain([Path::new("/")]));
    own.chain(image).chain(binds.map(|bind| &*bind.target)).map(Path::to_owned).collect()
}

/// Applies Landlock, as a second defence behind the read-only mounts and the covered sockets.
fn restrict_paths(writable: Vec<PathBuf>, sockets: Vec<PathBuf>) -> Result<bool, RulesetError> {
    // Landlock without `Refer` (ABI 1) refuses every rename between folders, so it is not used.
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = required.handle_access(AccessFs::Refer) else { return Ok(false) };

    let writes = AccessFs::from_write(ABI::V6);
    let status = ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(writes | AccessFs::ResolveUnix)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(writable, writes))?
        .add_rules(path_beneath_rules(sockets, AccessFs::ResolveUnix))?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}
