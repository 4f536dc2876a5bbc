//! The errors of creating or starting a proxy.

use std::io;

/// A failure to set the proxy up. Failures of single requests go to the client that made them.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A secret lists `public` among its hosts.
    #[error("the secret {name} cannot be given to every public host")]
    PublicSecret {
        /// The secret's name.
        name: String,
    },
    /// A placeholder is too short, is not a valid header value, or is part of another.
    #[error("the placeholder of the secret {name} is not a distinct word of 8 characters or more")]
    BadPlaceholder {
        /// The secret's name.
        name: String,
    },
    /// The values to mask are too large to search for.
    #[error("cannot prepare to mask the secrets")]
    Mask(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The kernel gave no random bytes.
    #[error("cannot get random bytes")]
    Random(#[source] io::Error),
    /// The sandbox's certificate authority could not be made.
    #[error("cannot make the sandbox's certificate authority")]
    Authority(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The proxy's thread could not be started, or has ended.
    #[error("cannot start the egress proxy")]
    Start(#[source] io::Error),
}

impl Error {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::PublicSecret { name } => {
                Some(format!("Name its hosts: `stowbox secret set {name} --host HOST`."))
            }
            Self::Start(_) => {
                Some("Check the limits on threads and open files (`ulimit -u -n`).".to_owned())
            }
            _ => None,
        }
    }

    /// Returns whether trying again could help.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Start(_))
    }
}
