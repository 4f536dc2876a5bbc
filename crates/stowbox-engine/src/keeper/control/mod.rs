//! Answers requests: from clients, from published ports, and from programs inside the sandbox.

mod exec;
pub(super) mod guest_requests;
pub(super) mod listener;
pub(super) mod ports;
mod task;
mod workspace;
