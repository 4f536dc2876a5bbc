//! What a server needs of the engine: its callers and their bounds, its queue, and its chores.
//!
//! A server makes one engine with [`Engine::for_server`], and from that one for each caller with
//! [`Engine::acting_for`]. Every operation of such an engine keeps within the caller's bounds, so no
//! front end has a rule of its own.

mod grant;
mod listing;
pub(crate) mod policy;
mod presence;
mod previews;
mod queue;
mod tokens;
mod webhook;

use std::sync::Arc;

pub use crate::model::page::RunFilter;
pub use crate::model::server::policy::{Confinement, ForgeSite};
pub use crate::model::server::settings::{PreviewSite, ServerSettings};
pub use crate::model::server::token::Token;
pub use presence::Attendance;
pub use previews::{PREVIEW_TOKEN, Preview, PreviewHost, PreviewRequest};
pub use tokens::{NewToken, TokenRequest, is_same_secret};
pub use webhook::{Announcer, WebhookSecret};

use super::engine::{Engine, Serving};
use crate::model::error::{Error, ErrorKind, Result};

impl Engine {
    /// Returns the engine of a server, with the `[server]` settings as they are now.
    pub fn for_server(self) -> Result<Self> {
        stowbox_sandbox::keep_no_large_buffers();
        let settings = Arc::new(self.settings().read_server_settings()?);
        Ok(Self { serving: Some(Serving { settings, caller: None }), ..self })
    }

    /// Returns the settings of the server that this engine is part of.
    pub fn server_settings(&self) -> Arc<ServerSettings> {
        self.serving.as_ref().map(|serving| Arc::clone(&serving.settings)).unwrap_or_default()
    }

    /// Returns an engine that does only what the holder of `token` may.
    pub fn acting_for(&self, token: &Token) -> Self {
        let (settings, caller) = (self.server_settings(), Some(Arc::new(token.clone())));
        Self { serving: Some(Serving { settings, caller }), ..self.clone() }
    }

    /// Returns the token that this engine acts for. Without one, it acts for the machine's own user.
    pub fn caller(&self) -> Option<&Token> {
        self.serving.as_ref()?.caller.as_deref()
    }

    /// Returns the one project that the caller may see, if it is bound to one.
    pub(crate) fn project_scope(&self) -> Option<&str> {
        self.caller()?.project.as_deref()
    }

    /// Says whether the caller may see what belongs to `project`.
    pub fn sees(&self, project: Option<&str>) -> bool {
        self.project_scope().is_none_or(|scope| Some(scope) == project)
    }

    /// Refuses a caller that is bound to another project. `None` stands for the whole installation.
    pub fn check_project(&self, project: Option<&str>) -> Result<()> {
        match self.project_scope().filter(|_| !self.sees(project)) {
            Some(own) => {
                Err(Error::forbidden(format_args!("this token is only for project {own}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses a caller whose token only reads.
    pub fn check_may_write(&self) -> Result<()> {
        match self.caller().is_some_and(|token| token.read_only) {
            true => Err(Error::new(ErrorKind::Forbidden, "this token is read-only")),
            false => Ok(()),
        }
    }
}
