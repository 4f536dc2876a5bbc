//! The parts of a sandbox, and the running sandbox that holds them.
//!
//! Each part adds to the builder, and is given the run and what else it needs, never the keeper.

pub(super) mod builder;
pub(super) mod checkpoints;
pub(super) mod configure;
mod github;
pub(super) mod image;
pub(super) mod monitor;
pub(super) mod network;
pub(super) mod program;
pub(super) mod project;
mod running;
pub(super) mod secrets;
pub(super) mod setup_plan;
mod setup_secrets;
pub(super) mod setup_trust;
pub(super) mod superuser;
mod thread;
pub(super) mod timeline;

pub(super) use running::RunningSandbox;
