//! The HTTP client for the engine's own calls, set up from the caller's variables.

use std::fs;
use std::time::Duration;

use reqwest::blocking::{self, Client};
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, redirect};

use crate::error::{Attempt, Result};
use crate::variables::Variables;

/// Returns a client for short calls.
pub fn client(variables: &Variables) -> Result<Client> {
    let builder = blocking::ClientBuilder::from(builder(variables)?);
    builder.timeout(Duration::from_secs(60)).build().cannot("set up HTTPS")
}

/// Prepares a client that follows no redirect, since its requests carry tokens.
pub fn builder(variables: &Variables) -> Result<ClientBuilder> {
    // It fails only if a provider is installed already.
    #[expect(deprecated, reason = "its successor needs aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = ClientBuilder::new()
        .user_agent(concat!("stowbox/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        .no_proxy();

    let either_case =
        |name: &str| variables.get(&name.to_lowercase()).or_else(|| variables.get(name));
    let proxies = [
        either_case("HTTPS_PROXY").map(Proxy::https),
        either_case("HTTP_PROXY").map(Proxy::http),
        either_case("ALL_PROXY").map(Proxy::all),
    ];
    let direct =
        format!("localhost,127.0.0.0/8,::1,{}", either_case("NO_PROXY").unwrap_or_default());
    for proxy in proxies.into_iter().flatten() {
        let proxy =
            proxy.map_err(reqwest::Error::without_url).cannot("use the host's proxy setting")?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&direct)));
    }

    for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"] {
        // Other tools pass over a bundle that is missing, so a stale setting goes unnoticed.
        if let Some(bundle) = variables.get(name).and_then(|path| fs::read(path).ok()) {
            let roots =
                Certificate::from_pem_bundle(&bundle).cannot(format_args!("read {name}"))?;
            builder = builder.tls_certs_merge(roots);
        }
    }
    Ok(builder)
}
