//! Connects to an admitted destination, directly or through the host's own proxy.
//!
//! Invariant: a name is looked up once, and the addresses that were checked are those dialled. Only
//! the host's proxy, which is given the name, may come to another answer.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::BoxedStream;
use super::body::{self, ProxyBody};
use super::failure::RequestError;
use crate::Destination;
use crate::policy::{AddressFilter, AddressScope, Host};
use crate::tls::{self, RootSources};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay before the next address is tried in parallel, as in Happy Eyeballs.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// Behind a proxy, the host's resolver may never answer for outside names.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Tunnel,
    PlainHttp,
}

pub(crate) struct Dialer {
    https_proxy: Option<String>,
    http_proxy: Option<String>,
    no_proxy: String,
    roots: RootSources,
    tls: OnceCell<TlsConnector>,
}

impl Dialer {
    pub(crate) fn new(host_env: &BTreeMap<String, String>, roots: RootSources) -> Self {
        let get = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_uppercase()];
            let mut values = spellings.iter().filter_map(|name| host_env.get(name));
            values.find(|value| !value.trim().is_empty()).map(|value| value.trim().to_owned())
        };
        Self {
            https_proxy: get("https_proxy"),
            http_proxy: get("http_proxy"),
            no_proxy: get("no_proxy").unwrap_or_default(),
            roots,
            tls: OnceCell::new(),
        }
    }

    /// Returns a connection and, if it leads to a proxy that expects whole URLs, that proxy.
    pub(super) async fn dial(
        &self,
        destination: &Destination,
        reach: AddressScope,
        filter: Option<AddressFilter>,
        purpose: Purpose,
    ) -> Result<(BoxedStream, Option<Intercept>), RequestError> {
        let unreachable = |error| RequestError::unreachable(destination, error);
        let private = || RequestError::PrivateAddress(destination.clone());
        let denied = || RequestError::NotAllowed(destination.clone());
        let passes = |address: &IpAddr| filter.as_ref().is_none_or(|it| it.admits(*address));
        let dialling = async {
            let Some(proxy) = self.proxy_for(destination, purpose).map_err(unreachable)? else {
                let mut addresses = resolve(&destination.host).await.map_err(unreachable)?;
                addresses.retain(|&address| reach.admits(address));
                if addresses.is_empty() {
                    return Err(private());
                }
                addresses.retain(passes);
                if addresses.is_empty() {
                    return Err(denied());
                }
                return Ok((
                    connect(addresses, destination.port).await.map_err(unreachable)?,
                    None,
                ));
            };
            if reach == AddressScope::PublicOnly && seems_private(&destination.host).await {
                return Err(private());
            }
            if filter.is_some() {
                // The host's proxy may dial any address of the name.
                let found = timeout(PROXIED_LOOKUP_TIMEOUT, resolve(&destination.host)).await;
                if !matches!(found, Ok(Ok(addresses)) if addresses.iter().all(passes)) {
                    return Err(denied());
                }
            }
            let through = self.dial_through(proxy, destination, purpose).await;
            through.map_err(|error| {
                unreachable(io::Error::new(error.kind(), format!("the host's proxy: {error}")))
            })
        };
        timeout(CONNECT_TIMEOUT, dialling).await.map_err(|elapsed| unreachable(elapsed.into()))?
    }

    pub(super) async fn start_tls(
        &self,
        host: &Host,
        stream: BoxedStream,
    ) -> io::Result<BoxedStream> {
        let connector = self.tls.get_or_try_init(|| async { tls::connector(&self.roots.read()) });
        let name = ServerName::try_from(host.unbracketed()).map_err(io::Error::other)?;
        Ok(Box::new(timeout(CONNECT_TIMEOUT, connector.await?.connect(name, stream)).await??))
    }

    fn proxy_for(
        &self,
        destination: &Destination,
        purpose: Purpose,
    ) -> io::Result<Option<Intercept>> {
        let (variable, setting) = match purpose {
            Purpose::Tunnel => ("HTTPS_PROXY", &self.https_proxy),
            Purpose::PlainHttp => ("HTTP_PROXY", &self.http_proxy),
        };
        let Some(setting) = setting.as_ref().filter(|_| !destination.host.is_loopback()) else {
            return Ok(None);
        };
        let url: Uri = format!("http://{destination}").parse().map_err(io::Error::other)?;
        let find = |proxy: &str, exceptions: &str| {
            Matcher::builder().all(proxy).no(exceptions).build().intercept(&url)
        };
        // The matcher treats an unreadable setting as none, which must not mean "connect directly".
        if find("proxy.invalid", &exceptions_for(&self.no_proxy, destination.port)).is_none() {
            return Ok(None);
        }
        find(setting, "")
            .filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https")))
            .map(Some)
            .ok_or_else(|| {
                io::Error::other(format!("the host's {variable} is not an http:// or https:// URL"))
            })
    }

    async fn dial_through(
        &self,
        proxy: Intercept,
        destination: &Destination,
        purpose: Purpose,
    ) -> io::Result<(BoxedStream, Option<Intercept>)> {
        let origin = super::headers::origin_of(proxy.uri()).map_err(io::Error::other)?;
        let Destination { host, port } = &origin.destination;
        let mut stream = connect(resolve(host).await?, *port).await?;
        if origin.tls {
            stream = self.start_tls(host, stream).await?;
        }
        if purpose == Purpose::PlainHttp {
            return Ok((stream, Some(proxy)));
        }

        let authority = destination.to_string();
        let mut request = Request::connect(&authority).header(HOST, &authority);
        if let Some(credentials) = proxy.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, credentials);
        }
        let request = request.body(body::whole("")).map_err(io::Error::other)?;
        let response =
            handshake(stream).await?.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("it answered {}", response.status())));
        }
        let tunnel = hyper::upgrade::on(response).await.map_err(io::Error::other)?;
        Ok((Box::new(TokioIo::new(tunnel)), None))
    }
}

/// Starts HTTP on a connection, which then lives as long as the sender or a response does.
pub(super) async fn handshake(stream: BoxedStream) -> io::Result<SendRequest<ProxyBody>> {
    let (mut sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    sender.ready().await.map_err(io::Error::other)?;
    Ok(sender)
}

/// Rewrites the forms of `NO_PROXY` that the matcher lacks: `*.DOMAIN`, `HOST:PORT`, and `*`
/// for addresses.
fn exceptions_for(no_proxy: &str, port: u16) -> String {
    let port = format!(":{port}");
    let entries = no_proxy.split([',', ' ']).map(|entry| match entry {
        "*" => "*,0.0.0.0/0,::/0",
        _ => entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*'),
    });
    entries.collect::<Vec<_>>().join(",")
}

async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    if let Some(addresses) = host.fixed_addresses() {
        return Ok(addresses);
    }
    let found = tokio::net::lookup_host((host.unbracketed(), 0)).await?;
    Ok(found.map(|address| address.ip()).collect())
}

/// Guesses whether a host that the host's proxy will resolve is private. A name that does not
/// resolve here counts as private if it has no dot.
pub(super) async fn seems_private(host: &Host) -> bool {
    match timeout(PROXIED_LOOKUP_TIMEOUT, resolve(host)).await {
        Ok(Ok(addresses)) => {
            !addresses.into_iter().all(|address| AddressScope::PublicOnly.admits(address))
        }
        _ => !host.unbracketed().contains('.'),
    }
}

/// Connects to the first address that answers, so that a dead one costs only its head start.
async fn connect(addresses: Vec<IpAddr>, port: u16) -> io::Result<BoxedStream> {
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        let delay = if waiting.len() > 0 { ATTEMPT_DELAY } else { CONNECT_TIMEOUT };
        match timeout(delay, attempts.join_next()).await {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => {
                    stream.set_nodelay(true)?;
                    return Ok(Box::new(stream));
                }
                Err(error) => drop(first_error.get_or_insert(error)),
            },
            Ok(None) => return Err(first_error.unwrap_or(io::ErrorKind::NotFound.into())),
            Err(_) => {}
        }
    }
}
