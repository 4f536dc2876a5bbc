//! What front ends call: [`Engine`](engine::Engine) and its handles, the queue and the sweeper.

pub(crate) mod agents;
mod authorizer;
mod conversations;
pub(crate) mod engine;
pub(crate) mod forges;
pub(crate) mod host;
pub mod images;
pub mod learnings;
pub(crate) mod principal;
pub mod projects;
pub(crate) mod requests;
pub(crate) mod review;
pub(crate) mod runs;
pub mod sandbox;
pub mod secrets;
pub mod server;
pub(crate) mod session;
pub(crate) mod sweeper;
#[cfg(test)]
pub(crate) mod testing;
pub mod workspaces;
