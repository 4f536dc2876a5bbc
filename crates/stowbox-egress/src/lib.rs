//! The only way out of a sandbox: an HTTP proxy that admits listed hosts, adds secrets on the
//! way, and counts what the model is asked to spend.
//!
//! ```
//! use std::net::TcpListener;
//! use std::path::Path;
//! use stowbox_egress::{Proxy, ProxyConfig};
//!
//! let proxy = Proxy::new(ProxyConfig { allow: vec!["*.example.com".parse()?], ..ProxyConfig::default() })?;
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let inside = proxy.inside(listener.local_addr()?.port(), Path::new("/etc/stowbox"));
//! proxy.serve(listener)?;
//! assert!(inside.variables["HTTPS_PROXY"].starts_with("http://127.0.0.1:"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate knows nothing of namespaces: it is handed listeners that were bound inside one,
//! and trusts nothing that arrives on them.

#![forbid(unsafe_code)]

mod dns;
mod error;
mod inside;
mod mask;
mod meter;
mod policy;
mod proxy;
mod secret;
mod serve;
mod tls;

use std::sync::Arc;

pub use error::Error;
pub use inside::ClientSetup;
pub use mask::{Masker, encodings};
pub use meter::{TokenBudget, Usage};
pub use policy::is_public_address;
pub use policy::{
    AddressBlock, AddressFilter, Destination, HostRule, NetworkReport, Reached, Refused, RuleError,
    SetupAccess,
};
pub use proxy::{Proxy, ProxyConfig};
pub use secret::{
    FixedHeader, GuardedRequest, RequestGuard, Secret, SecretGetter, SecretScope, Transport,
    new_placeholder,
};

/// A callback for an event, run on the proxy's thread.
///
/// Traffic waits while it runs, and so does dropping the [`Proxy`]. It should be brief, and take no
/// lock that is held while the proxy is dropped.
pub type EventCallback<T> = Arc<dyn Fn(&T) + Send + Sync>;
