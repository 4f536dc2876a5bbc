//! Who an engine acts for, and the checks that need nothing else.

use std::sync::Arc;

use stowbox_model::error::{Error, Result};
use stowbox_model::server::token::Token;

/// Who an engine acts for.
#[derive(Clone)]
pub enum Principal {
    /// The machine's own user, who may do everything.
    User,
    /// A server's own work, such as its queue. It has the user's rights and the server's capacity.
    Server,
    /// The holder of an API token, who is limited by the token and by the `[server]` settings.
    Token(Arc<Token>),
}

impl From<Token> for Principal {
    fn from(token: Token) -> Self {
        Self::Token(Arc::new(token))
    }
}

impl Principal {
    /// Returns the token that limits this principal.
    pub fn token(&self) -> Option<&Token> {
        match self {
            Self::User | Self::Server => None,
            Self::Token(token) => Some(token),
        }
    }

    /// Says whether its runs are a server's, which count toward its capacity and outlive a client.
    pub(crate) fn is_served(&self) -> bool {
        !matches!(self, Self::User)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.token().is_some_and(|token| token.read_only)
    }

    /// Returns the one project that it may see, if it is bound to one.
    pub(crate) fn project(&self) -> Option<&str> {
        self.token()?.project.as_deref()
    }

    /// Says whether it may see what belongs to `project`.
    pub fn sees(&self, project: Option<&str>) -> bool {
        self.project().is_none_or(|own| Some(own) == project)
    }

    /// Refuses a token that is bound to another project. `None` stands for the whole installation.
    pub fn check_project(&self, project: Option<&str>) -> Result<()> {
        match self.project().filter(|_| !self.sees(project)) {
            Some(own) => {
                Err(Error::forbidden(format_args!("this token is only for project {own}")))
            }
            None => Ok(()),
        }
    }

    /// Returns the `named` project or else its own, and refuses any other than that.
    pub(crate) fn project_for(&self, named: Option<String>) -> Result<Option<String>> {
        let project = named.or_else(|| self.project().map(str::to_owned));
        self.check_project(project.as_deref()).map(|()| project)
    }

    /// Refuses a token that may not change what all projects share.
    pub(crate) fn check_is_admin(&self) -> Result<()> {
        self.check_may_write().and_then(|()| self.check_project(None))
    }

    /// Refuses a read-only token.
    pub fn check_may_write(&self) -> Result<()> {
        if self.is_read_only() { Err(Error::forbidden("this token is read-only")) } else { Ok(()) }
    }
}
