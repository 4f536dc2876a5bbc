//! How much of the machine a sandbox may use, and what enforces that.
//!
//! The kernel enforces the limits on memory, processors and processes wherever a cgroup can be made.
//! Otherwise rlimits and the keeper's resource monitor do.

pub(crate) mod cgroup;
pub(crate) mod disk;
pub(crate) mod enforcement;
mod hierarchy;
pub(crate) mod timer;

use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::limits::Limits;
use stowbox_model::limits::size::Size;

use super::handle::Run;
use crate::state::home::Home;

/// Refuses a new run that this machine has no room for.
pub(crate) fn admit(home: &Home, limits: &Limits) -> Result<()> {
    limits.check()?;
    check_room(home, limits, "a new run")
}

/// Refuses `what` if there is less free space than `min_free`.
pub(crate) fn check_room(home: &Home, limits: &Limits, what: &str) -> Result<()> {
    let path = home.path();
    let space = disk::Space::of(path).cannot(format_args!("measure {}", path.display()))?;
    let (free, floor) = (Size(space.free), Size(space.floor(limits.min_free)));
    if free >= floor {
        return Ok(());
    }
    let fault = format!("only {free} is free in {}, and {what} needs {floor}", path.display());
    Err(Error::new(ErrorKind::Temporary, fault).with_hint(
        "Make room with `stowbox workspace rm` and `stowbox workspace prune`, or lower `min_free`.",
    ))
}

/// Removes what was made for a run, none of whose processes is left. Safe to repeat.
pub(crate) fn release(run: &Run) -> Result<()> {
    run.read(|entry| entry.progress.limits.cgroups.clone()).iter().try_for_each(|folder| {
        cgroup::remove(folder).cannot(format_args!("remove the cgroup {}", folder.display()))
    })
}
