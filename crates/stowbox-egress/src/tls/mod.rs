//! Both ends of an intercepted connection: the certificates that the sandbox is shown, and the
//! check of those that real hosts show.

mod authority;
mod roots;
mod verify;

use std::sync::Arc;

pub(crate) use authority::Authority;
pub(crate) use roots::{HostRoots, RootSources};
pub(crate) use verify::connector;

/// The one protocol that the proxy speaks inside TLS.
pub(crate) const HTTP_1_1: &[u8] = b"http/1.1";

/// Returns the crypto provider, so that the process needs no default one.
#[expect(deprecated, reason = "its successor needs aws-lc")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
