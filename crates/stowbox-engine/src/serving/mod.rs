//! What a server needs of the engine: its callers and their bounds, its queue, and its chores.
//!
//! A server makes one engine with [`Engine::for_server`], and from that one for each caller with
//! [`Engine::acting_for`]. Every operation of such an engine keeps within the caller's bounds, so no
//! front end has a rule of its own.

mod attendance;
mod confinement;
mod grant;
mod listing;
mod previews;
mod queue;
mod tokens;
mod webhook;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use stowbox_egress::HostRule;
use url::Url;

pub use attendance::Attendance;
pub use confinement::{Confinement, ForgeSite};
pub use listing::RunFilter;
pub use previews::{PREVIEW_TOKEN, Preview, PreviewHost, PreviewRequest, PreviewSite};
pub(crate) use queue::{Place, Submission};
pub use tokens::{NewToken, Token, TokenRequest, is_same_secret};
pub use webhook::{Announcer, WebhookSecret};

use crate::Engine;
use crate::error::{Error, ErrorKind, Result};

/// The `[server]` settings.
#[derive(Debug, Clone)]
pub struct ServerSettings {
    /// The address to listen on.
    pub listen: SocketAddr,
    /// The names, beside `localhost` and addresses, by which callers may know the server.
    pub hosts: Vec<String>,
    /// Where previews are served, if not under `localhost`.
    pub preview_url: Option<PreviewSite>,
    /// How many sandboxes may live at once.
    pub max_sandboxes: u64,
    /// The host folders in which callers may name paths.
    pub allow_paths: Vec<PathBuf>,
    /// The bucket prefixes that callers may sync with.
    pub allow_buckets: Vec<String>,
    /// The private hosts that callers may name.
    pub allow_private: Vec<HostRule>,
    /// The self-hosted forges to which the server's tokens belong.
    pub forges: Vec<ForgeSite>,
    /// Where to tell of runs that end.
    pub webhook: Option<Url>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 7700).into(),
            hosts: Vec::new(),
            preview_url: None,
            max_sandboxes: 200,
            allow_paths: Vec::new(),
            allow_buckets: Vec::new(),
            allow_private: Vec::new(),
            forges: Vec::new(),
            webhook: None,
        }
    }
}

/// The server that an engine is part of, and the caller that it acts for.
#[derive(Clone)]
pub(crate) struct Serving {
    settings: Arc<ServerSettings>,
    caller: Option<Arc<Token>>,
}

impl Engine {
    /// Returns the engine of a server, with the `[server]` settings as they are now.
    pub fn for_server(self) -> Result<Self> {
        stowbox_sandbox::keep_no_large_buffers();
        let settings = Arc::new(self.read_server_settings()?);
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
