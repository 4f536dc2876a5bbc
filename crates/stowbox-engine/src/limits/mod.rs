//! How much of the machine a sandbox may take.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::home::Home;
use crate::run::Run;

/// The limits that a run asks for. One that is not given has a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {}

/// The limits that hold for a run, and what enforces them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InForce {}

/// What was made on the host in order to enforce them, for a finisher to remove.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Made {}

/// Refuses a new run that this machine has no room for.
pub(crate) fn admit(_home: &Home, _limits: &Limits) -> Result<()> {
    Ok(())
}

/// Removes what was made for a run, none of whose processes is left. Safe to repeat.
pub(crate) fn release(_run: &Run) -> Result<()> {
    Ok(())
}
