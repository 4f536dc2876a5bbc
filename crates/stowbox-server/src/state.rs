//! The state that all requests share.

use std::sync::Arc;

use stowbox_engine::Engine;

use crate::metrics::Metrics;
use crate::private::PrivateToken;
use crate::revocation::TokensInUse;

/// A server's in-memory state. Durable state is in the engine's database.
#[derive(Clone)]
pub(crate) struct Server {
    /// The unrestricted engine. A handler uses its `Caller`'s engine instead.
    pub(crate) engine: Engine,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) tokens_in_use: Arc<TokensInUse>,
    /// Set for `serve --private`: the only token that is accepted.
    pub(crate) private: Option<PrivateToken>,
}

impl Server {
    pub(crate) fn new(engine: Engine, private: Option<PrivateToken>) -> Self {
        Self { engine, metrics: Arc::default(), tokens_in_use: Arc::default(), private }
    }
}
