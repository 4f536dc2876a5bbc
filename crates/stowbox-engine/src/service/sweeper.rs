//! The sweeper: finishes the runs of dead keepers, retries deliveries, and deletes what has
//! expired.

use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::notes::Notes;
use stowbox_model::variables::Variables;
use stowbox_sandbox::Channel;

use super::engine::{Engine, handle};
use crate::placement::SweepMode;
use crate::placement::sweep::Sweep;
use crate::service::principal::Principal;
use crate::state::trace;

handle! {
    /// Does what is overdue, whichever process left it.
    pub fn sweeper() -> Sweeper
}

impl Sweeper<'_> {
    /// Sweeps once, and returns when every finisher that was due has ended.
    pub fn sweep(&self, notes: Notes) -> Result<Sweep> {
        self.engine.principal.check_is_admin()?;
        self.engine.placement.sweep(SweepMode::Requested, self.engine.settings(), notes)
    }

    /// Does what is due and what nobody else is doing. With `is_thorough` false, it first looks
    /// cheaply for any such thing, and so can be called every second.
    pub fn sweep_in_background(&self, is_thorough: bool) -> Result<Sweep> {
        let mode = if is_thorough { SweepMode::Thorough } else { SweepMode::Quick };
        self.engine.placement.sweep(mode, self.engine.settings(), &|_| {})
    }

    /// Finishes one run, if its keeper is dead or stuck.
    pub(crate) fn sweep_one(&self, id: &RunId, notes: Notes) -> Result<()> {
        self.engine.placement.sweep_run(id, notes)
    }
}

/// Runs the sweeper process that a keeper started. What it cannot do stays on record.
pub(crate) fn sweeper_main() -> Result<()> {
    let variables: Variables = Channel::from_stdin()
        .and_then(|channel| channel.receive())
        .cannot("read the sweeper's settings")?;
    let engine = Engine::open(variables, "/".into(), Principal::User)?;
    trace::init_detached("sweeper", &engine.home, &engine.variables)?;
    trace::step("sweep", || engine.sweeper().sweep_in_background(true)).map(drop)
}
