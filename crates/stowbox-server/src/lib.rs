//! The front ends that programs talk to: REST, the E2B API, MCP and the dashboard.

#![forbid(unsafe_code)]

mod api;
mod caller;
mod chores;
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
mod openapi;
mod preview;
mod private;
mod problem;
mod relay;
mod revocation;
mod router;
mod sse;
mod transfer;
mod wire;

use std::sync::Arc;

use stowbox_engine::Engine;

pub use api::machine::InstalledAgent;
pub use listen::{Greeting, Listening};

use caller::Caller;
use problem::Problem;

/// What every request shares. All that must last is in the engine's database.
#[derive(Clone)]
struct Server {
    /// It acts for nobody, and so has no bounds. A handler uses its [`Caller`]'s.
    engine: Engine,
    metrics: Arc<metrics::Metrics>,
    tokens_in_use: Arc<revocation::TokensInUse>,
    /// The only token of a server that is for one program alone.
    private: Option<private::PrivateToken>,
}

impl Server {
    fn new(engine: Engine, private: Option<private::PrivateToken>) -> Self {
        Self { engine, metrics: Arc::default(), tokens_in_use: Arc::default(), private }
    }
}
