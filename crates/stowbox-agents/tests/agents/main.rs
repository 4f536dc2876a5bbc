//! The crate as the engine uses it. `real` runs the agents themselves.

#![allow(clippy::unwrap_used, reason = "a helper's failure is its test's failure")]

mod conversations;
mod credentials;
mod events;
mod injection;
mod install;
mod real;
mod rig;
mod support;
mod turns;
