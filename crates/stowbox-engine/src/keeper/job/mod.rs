//! A job: a command or an agent's turns, and then the check. `run.rs` is the way in.

mod agent;
mod answers;
mod as_pushed;
pub(super) mod catch_up;
mod check;
mod context;
mod conventions;
mod feedback;
pub(super) mod inbox;
pub(super) mod run;
pub(super) mod runner;
mod turn;
