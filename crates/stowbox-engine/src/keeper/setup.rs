//! Runs a project's setup in its sandbox.

use super::Keeper;
use super::start::{Furnishing, Live};
use crate::error::Result;

/// Adds what setup needs to a sandbox that is about to start.
pub(super) fn furnish(_keeper: &Keeper, _furnishing: &mut Furnishing) -> Result<()> {
    Ok(())
}

/// Sets the project up, before the job starts. A failure fails the run.
pub(super) fn run(_keeper: &Keeper, _live: &Live) -> Result<()> {
    Ok(())
}
