//! Runs the setup that `sandbox/setup_plan.rs` planned.

mod installer;
pub(super) mod run;
