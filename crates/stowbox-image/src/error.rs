//! The errors of this crate.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

/// The result of an operation on images.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An image could not be fetched, built or removed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A name, a Dockerfile or another input of the user's is invalid.
    #[error("{what}: {fault}")]
    Invalid {
        /// The input, or the location in it.
        what: String,
        /// The problem.
        fault: String,
    },
    /// The store has no image of this name.
    #[error("there is no image {0}")]
    NotStored(String),
    /// The registry has no such image.
    #[error("the registry has no image {0}")]
    NotPublished(String),
    /// The registry requires a login, or refused the one that was offered.
    #[error("{registry} refuses access to {repository}, or has no such image")]
    Denied {
        /// The registry's host.
        registry: String,
        /// The image's name in the registry.
        repository: String,
        /// Whether a login was offered.
        had_login: bool,
    },
    /// The registry is at, or leads to, a host that the caller may not reach.
    #[error("{0} is at a private address")]
    OutOfBounds(String),
    /// The registry answered with an error.
    #[error("{host} answered {status}{detail}")]
    Answer {
        /// The host that answered.
        host: String,
        /// The HTTP status.
        status: u16,
        /// The registry's message after a colon, or empty.
        detail: String,
    },
    /// The connection failed, or broke off.
    #[error("cannot reach {host}")]
    Unreachable {
        /// The host.
        host: String,
        /// The cause.
        source: io::Error,
    },
    /// The image's content is invalid.
    #[error("the image is unusable: {0}")]
    Unusable(String),
    /// A stored image record cannot be parsed.
    #[error("the image record {} is damaged", path.display())]
    Damaged {
        /// The record.
        path: PathBuf,
        /// The parse error.
        source: serde_json::Error,
    },
    /// A later release wrote a record.
    #[error("the image record {} has format {version}, from a newer stowbox", path.display())]
    NewerFormat {
        /// The record.
        path: PathBuf,
        /// The record's format version.
        version: u64,
    },
    /// A file could not be read or written.
    #[error("cannot {action}")]
    Io {
        /// The action, worded to follow "cannot".
        action: String,
        /// The cause.
        source: io::Error,
    },
}

impl Error {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::NotStored(_) => Some("List the images with `stowbox image ls`.".into()),
            Self::NotPublished(_) => Some("Check its name and its tag.".into()),
            Self::Denied { registry, had_login: false, .. } => Some(format!(
                "Check the name. For a private image, log in with `docker login {registry}`."
            )),
            Self::Denied { registry, .. } => {
                Some(format!("Check the name, and renew the login with `docker login {registry}`."))
            }
            Self::OutOfBounds(_) => {
                Some("`server.allow_private` lists the private hosts that callers may name.".into())
            }
            Self::Damaged { .. } => {
                Some("Pull or build the image again, or remove it with `stowbox image rm`.".into())
            }
            Self::NewerFormat { .. } => Some("Upgrade stowbox.".into()),
            _ => None,
        }
    }

    /// Returns whether trying again later can help.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::Answer { status: 408 | 429 | 500 | 502..=599, .. }
        )
    }

    pub(crate) fn invalid(what: impl Display, fault: impl Display) -> Self {
        Self::Invalid { what: what.to_string(), fault: fault.to_string() }
    }

    pub(crate) fn unusable(fault: impl Display) -> Self {
        Self::Unusable(fault.to_string())
    }
}

/// Adds the failed action to an I/O error.
pub(crate) trait IoContext<T> {
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| Error::Io { action: action.to_string(), source: error.into() })
    }
}

/// Turns a damaged record into `None`, for callers that can do without it or will replace it.
pub(crate) fn unless_damaged<T>(result: Result<Option<T>>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other,
    }
}
