//! The state that all requests share.

use std::sync::Arc;

use stowbox_engine::server::Authenticator;

use crate::metrics::Metrics;
use crate::private::PrivateToken;
use crate::revocation::TokensInUse;

/// A server's in-memory state. Durable state is in the engine's database.
#[derive(Clone)]
pub(crate) struct Server {
    /// It holds no engine: a handler gets one from its `Caller`.
    pub(crate) auth: Authenticator,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) tokens_in_use: Arc<TokensInUse>,
    /// Set for `serve --private`: the only token that is accepted.
    pub(crate) private: Option<PrivateToken>,
}

impl Server {
    pub(crate) fn new(auth: Authenticator, private: Option<PrivateToken>) -> Self {
        Self { auth, metrics: Arc::default(), tokens_in_use: Arc::default(), private }
    }
}
