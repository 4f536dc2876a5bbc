//! What front ends call: [`Engine`](engine::Engine) and its handles, the queue and the sweeper.

mod agents;
pub(crate) mod attempts;
mod compose;
mod conversations;
pub(crate) mod doctor;
pub(crate) mod engine;
mod follow_up;
mod host_paths;
pub mod images;
pub(crate) mod launch;
pub mod learnings;
pub(crate) mod logs;
mod operations;
mod ports;
pub mod projects;
pub mod sandbox;
pub mod secrets;
pub mod server;
pub(crate) mod session;
pub(crate) mod sweep;
pub(crate) mod template;
#[cfg(test)]
pub(crate) mod testing;
pub mod workspaces;
