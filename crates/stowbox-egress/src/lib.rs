//! The only way out of a sandbox: an HTTP proxy that admits listed hosts, adds secrets on the
//! way, and counts what the model is asked to spend.
//!
//! ```
//! use std::net::TcpListener;
//! use std::path::Path;
//! use stowbox_egress::{Config, Proxy};
//!
//! let proxy = Proxy::new(Config { allow: vec!["*.example.com".parse()?], ..Config::default() })?;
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

mod error;
mod inside;
mod mask;
mod meter;
mod names;
mod policy;
mod proxy;
mod secret;
mod serve;
mod tls;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use error::Error;
pub use inside::Inside;
pub use mask::{Masker, encodings};
pub use meter::{Budget, Usage};
pub use policy::is_public_address;
pub use policy::{
    AddressBlock, AddressFilter, Destination, HostRule, Reached, Refused, Report, RuleError,
    SetupAccess,
};
pub use proxy::{Config, Proxy};
pub use secret::{
    FixedHeader, Guard, GuardedRequest, Scope, Secret, SecretValue, Transport, new_placeholder,
};

/// Hears of an event, on the proxy's own thread.
///
/// Traffic waits while it runs, and dropping the [`Proxy`] waits for it. So it should be brief,
/// and take no lock that is held while the proxy is dropped.
pub type Callback<T> = Arc<dyn Fn(&T) + Send + Sync>;

/// Locks state that every update leaves consistent, so that a panic elsewhere does not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
