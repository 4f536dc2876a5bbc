//! The front ends that programs talk to: REST, the E2B API, MCP and the dashboard.

#![forbid(unsafe_code)]

mod api;
mod background;
mod caller;
pub mod client;
mod connection;
mod dashboard;
mod drain;
mod e2b;
mod extract;
mod guard;
mod listen;
pub mod mcp;
mod metrics;
mod observe;
mod openapi;
mod preview;
mod private;
mod problem;
mod relay;
mod revocation;
mod router;
mod sse;
mod state;
mod transfer;
mod wire;

pub use api::machine::InstalledAgent;
pub use listen::{BoundServer, StartupInfo};
