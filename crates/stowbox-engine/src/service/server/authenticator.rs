//! The part of the engine that all of a server's requests share.

use std::sync::Arc;

use stowbox_model::error::Result;
use stowbox_model::server::settings::ServerSettings;
use stowbox_model::server::token::Token;

use crate::service::engine::Engine;
use crate::service::principal::Principal;

/// Checks credentials, and gives out an engine for a named principal. It changes nothing itself,
/// so a route that forgets to authenticate has no engine to call.
#[derive(Clone)]
pub struct Authenticator {
    pub(super) engine: Engine,
}

impl Authenticator {
    /// Prepares a server, with the `[server]` settings as they are now.
    pub fn new(engine: Engine) -> Result<Self> {
        stowbox_sandbox::keep_no_large_buffers();
        let server_settings = Arc::new(engine.settings().read_server_settings()?);
        Ok(Self { engine: Engine { server_settings, ..engine } })
    }

    /// Prepares a private server, to which the `[server]` settings do not apply.
    pub fn private(engine: Engine) -> Self {
        Self { engine }
    }

    /// Returns the server's settings.
    pub fn settings(&self) -> &ServerSettings {
        &self.engine.server_settings
    }

    /// Returns the tokens that are valid now.
    pub fn valid_tokens(&self) -> Result<Vec<Token>> {
        self.engine.database()?.tokens()
    }

    /// Returns an engine that does only what `principal` may.
    pub fn engine_for(&self, principal: Principal) -> Engine {
        Engine { principal, ..self.engine.clone() }
    }
}
