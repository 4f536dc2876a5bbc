//! Secrets that stay outside: the sandbox holds a placeholder, and the proxy swaps it.

mod broker;
mod fixed;
mod headers;
mod reads;

use std::io;
use std::sync::Arc;

use secrecy::SecretString;

pub(crate) use broker::{Broker, BrokeredSecret, echo_masker};
pub use fixed::FixedHeader;
pub(crate) use headers::{carries, swap};

use crate::{Error, HostRule};

/// A function that returns a secret's current value.
///
/// The proxy calls it for each request that gets the secret, and for the first request to one of
/// its hosts, to learn what to mask. It may block for up to a minute, and several calls may run at
/// once. The text of an error is shown in the sandbox.
pub type SecretGetter =
    Arc<dyn Fn() -> Result<SecretString, Box<dyn std::error::Error + Send + Sync>> + Send + Sync>;

/// A secret that the proxy adds to requests for its hosts.
#[derive(Clone)]
pub struct Secret {
    /// The name in messages.
    pub name: String,
    /// The text that the sandbox holds instead of the value; see [`new_placeholder`].
    pub placeholder: String,
    /// The hosts that get the secret. They are open to the sandbox, unless its guard keeps them
    /// closed.
    pub hosts: Vec<HostRule>,
    /// The source of the value.
    pub value: SecretGetter,
    /// Whether the secret may be sent over plain HTTP.
    pub transport: Transport,
    /// Which requests get the secret.
    pub scope: SecretScope,
}

impl Secret {
    /// Makes a secret with a fixed value and a new placeholder, for any HTTPS request to `hosts`.
    pub fn new(
        name: impl Into<String>,
        hosts: Vec<HostRule>,
        value: SecretString,
    ) -> Result<Self, Error> {
        Ok(Self {
            name: name.into(),
            placeholder: new_placeholder()?,
            hosts,
            value: Arc::new(move || Ok(value.clone())),
            transport: Transport::Https,
            scope: SecretScope::Any,
        })
    }

    pub(crate) fn opens_hosts(&self) -> bool {
        match &self.scope {
            SecretScope::Any | SecretScope::Model => true,
            SecretScope::Guarded(guard) => !guard.keeps_hosts_closed,
            SecretScope::Header(_) => false,
        }
    }
}

/// How a secret may travel to its hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// By HTTPS, and by plain HTTP to the host's loopback.
    Https,
    /// By plain HTTP, to any of its hosts: for an `http://` base URL that the user gave. The proxy
    /// terminates no TLS for it, so it needs no CA.
    Http,
}

/// Which requests to a secret's hosts get its value.
#[derive(Clone)]
pub enum SecretScope {
    /// Every request that carries the placeholder.
    Any,
    /// Requests that the guard accepts. The others get a 403 with the guard's reason.
    Guarded(RequestGuard),
    /// Requests for inference, which count against the budget. The others get a 404.
    Model,
    /// Every request, as the value of this header: see [`FixedHeader`].
    Header(String),
}

/// The parts of a request that a guard sees.
#[derive(Clone, Copy, Debug)]
pub struct GuardedRequest<'a> {
    /// The method, as sent.
    pub method: &'a str,
    /// The path and query, as sent. The path has no `.` or `..` segment, however encoded.
    pub target: &'a str,
    /// The whole body if the guard asked for it, and otherwise nothing.
    pub body: &'a [u8],
}

type CheckFn = dyn Fn(GuardedRequest<'_>) -> Result<(), String> + Send + Sync;
type WantsBody = dyn Fn(GuardedRequest<'_>) -> bool + Send + Sync;

/// Decides which requests get a secret.
#[derive(Clone)]
pub struct RequestGuard {
    pub(crate) check: Arc<CheckFn>,
    pub(crate) wants_body: Arc<WantsBody>,
    keeps_hosts_closed: bool,
}

impl RequestGuard {
    /// Makes a guard from a function that returns the reason for a refusal. The function may block
    /// for up to a minute.
    pub fn new(
        check: impl Fn(GuardedRequest<'_>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { check: Arc::new(check), wants_body: Arc::new(|_| false), keeps_hosts_closed: false }
    }

    /// Leaves the secret's hosts closed until something else opens them.
    #[must_use]
    pub fn keeping_hosts_closed(self) -> Self {
        Self { keeps_hosts_closed: true, ..self }
    }

    /// Passes the guard the bodies of the requests that `wanted` selects. Those are refused if they
    /// are compressed or over 32 MiB; all others stream.
    #[must_use]
    pub fn with_bodies(
        self,
        wanted: impl Fn(GuardedRequest<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { wants_body: Arc::new(wanted), ..self }
    }
}

/// Returns a new random placeholder. Add a prefix if a client checks the form of its key.
pub fn new_placeholder() -> Result<String, Error> {
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|error| Error::Random(io::Error::other(error.to_string())))?;
    Ok(format!("stowbox_placeholder_{:032x}", u128::from_le_bytes(random)))
}
