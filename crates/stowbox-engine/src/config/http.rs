//! The HTTP client for the engine's own calls, set up from the caller's variables.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::time::Duration;

use reqwest::blocking::{self, Client};
use reqwest::{Certificate, ClientBuilder, NoProxy, Proxy, redirect};
use stowbox_egress::{HostRule, ProxyConfig};
use stowbox_git::Remote;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::variables::Variables;

/// Returns a client for short calls.
pub fn client(variables: &Variables) -> Result<Client> {
    for_short_calls(builder(variables)?)
}

/// Returns a client for addresses that the user did not choose. It connects only to public addresses,
/// and to the sites that `is_open` accepts.
pub(crate) fn public_client(
    variables: &Variables,
    is_open: impl Fn(&Remote) -> bool + Send + Sync + 'static,
) -> Result<Client> {
    let proxy = PublicProxy::start(variables, None)?;
    // The client owns the proxy through this closure, so the two end together.
    let judge = Proxy::custom(move |url| {
        let site = Remote::parse(&url.origin().ascii_serialization(), Path::new("/dev/null"));
        (!site.is_ok_and(|(site, _)| is_open(&site))).then(|| stowbox_git::Proxy::url(&proxy))
    });
    for_short_calls(builder_behind(variables, Some(judge))?)
}

fn for_short_calls(builder: ClientBuilder) -> Result<Client> {
    let builder = blocking::ClientBuilder::from(builder);
    builder.timeout(Duration::from_secs(60)).build().cannot("set up HTTPS")
}

/// Prepares a client that follows no redirect, since its requests carry tokens.
pub fn builder(variables: &Variables) -> Result<ClientBuilder> {
    builder_behind(variables, None)
}

/// `first` is asked about each request before the host's own proxies are.
fn builder_behind(variables: &Variables, first: Option<Proxy>) -> Result<ClientBuilder> {
    // It fails only if a provider is installed already.
    #[expect(deprecated, reason = "its successor needs aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = ClientBuilder::new()
        .user_agent(concat!("stowbox/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        .no_proxy();
    builder = first.into_iter().fold(builder, ClientBuilder::proxy);

    let proxies = [
        either_case(variables, "HTTPS_PROXY").map(Proxy::https),
        either_case(variables, "HTTP_PROXY").map(Proxy::http),
        either_case(variables, "ALL_PROXY").map(Proxy::all),
    ];
    let no_proxy = either_case(variables, "NO_PROXY").unwrap_or_default();
    let direct = format!("localhost,127.0.0.0/8,::1,{no_proxy}");
    for proxy in proxies.into_iter().flatten() {
        let proxy =
            proxy.map_err(reqwest::Error::without_url).cannot("use the host's proxy setting")?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&direct)));
    }

    for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"] {
        // Other tools ignore a missing bundle, so users may have a stale setting.
        if let Some(bundle) = variables.get(name).and_then(|path| fs::read(path).ok()) {
            let roots =
                Certificate::from_pem_bundle(&bundle).cannot(format_args!("read {name}"))?;
            builder = builder.tls_certs_merge(roots);
        }
    }
    Ok(builder)
}

/// An egress proxy for programs on the host. It resolves a name once, and connects only to public
/// addresses.
pub(crate) struct PublicProxy {
    proxy: stowbox_egress::Proxy,
    address: SocketAddr,
}

impl PublicProxy {
    /// Starts it on loopback. The host that `open` names may be at any address.
    pub(crate) fn start(variables: &Variables, open: Option<HostRule>) -> Result<Self> {
        let public = "public".parse().cannot("set up the proxy")?;
        let mut host_env = variables.0.clone();
        // Git and the plain client fall back on ALL_PROXY, which the proxy does not read.
        if let Some(all) = either_case(variables, "ALL_PROXY") {
            for name in ["HTTPS_PROXY", "HTTP_PROXY"] {
                host_env.entry(name.into()).or_insert_with(|| all.into());
            }
        }
        let allow = open.into_iter().chain([public]).collect();
        let proxy =
            stowbox_egress::Proxy::new(ProxyConfig { allow, host_env, ..ProxyConfig::default() })?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot("start the proxy")?;
        let address = listener.local_addr().cannot("start the proxy")?;
        proxy.serve(listener)?;
        Ok(Self { proxy, address })
    }
}

impl stowbox_git::Proxy for PublicProxy {
    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn refused(&self) -> Option<String> {
        self.proxy.report().refused.first().map(|refused| refused.destination.to_string())
    }
}

fn either_case<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(&name.to_lowercase()).or_else(|| variables.get(name))
}
