//! Where a pod's containers mount its volumes.

use std::path::Path;

use stowbox_agents::AgentKind;
use stowbox_sandbox::SharedVolume;

/// The volume that the pod's containers share.
pub(super) const SHARED: &str = "/run/stowbox";
/// Where the keeper's container has its own volume, and the folder in it for a guest's [`SharedVolume`].
const STATE: &str = "/var/lib/stowbox";
pub(crate) const GUEST_VOLUME: &str = "lodging";

/// Returns what the guest's container has mounted, in case it may make no namespaces.
pub(crate) fn shared_volume() -> SharedVolume {
    SharedVolume::new(Path::new(STATE).join(GUEST_VOLUME), AgentKind::managed_folders())
}
