//! A server's life cycle: bind, serve and shut down. Sandboxes keep running after shutdown.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use serde::Serialize;
use stowbox_engine::server::Authenticator;
use stowbox_engine::{Cannot, Engine, Principal, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, SocketListener};
use crate::private::{self, PrivateToken};
use crate::state::Server;
use crate::{background, router};

/// How long requests in flight get at shutdown. Streams are then cut, and their clients resume.
const GRACE: Duration = Duration::from_secs(2);
/// The limit is high, since each open stream or command blocks a thread.
const MAX_THREADS: usize = 8192;

/// A server that has bound its port, and is not yet serving.
pub struct BoundServer {
    server: Server,
    listener: TcpListener,
}

/// The information that a server prints at start-up.
#[derive(Serialize)]
pub struct StartupInfo {
    /// The server's URL.
    pub url: String,
    /// A link that signs a browser in, if there was no token yet.
    pub sign_in: Option<String>,
}

impl BoundServer {
    /// Binds `address`, or else the address in the settings.
    pub fn bind(engine: Engine, address: Option<SocketAddr>) -> Result<Self> {
        let auth = Authenticator::new(engine)?;
        let address = address.unwrap_or(auth.settings().listen);
        let listener = TcpListener::bind(address)
            .cannot(format_args!("listen on {address}"))
            .map_err(|error| error.with_hint("Give another address with --listen."))?;
        Ok(Self { server: Server::new(auth, None), listener })
    }

    /// Binds a free loopback port for a private server, and returns its only token too.
    pub fn bind_private(engine: Engine) -> Result<(Self, String)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot("find a free port")?;
        let token = PrivateToken::new()?;
        let value = token.0.to_string();
        Ok((
            Self { server: Server::new(Authenticator::private(engine), Some(token)), listener },
            value,
        ))
    }

    /// Returns the server's URL.
    pub fn url(&self) -> Result<String> {
        let mut address = self.listener.local_addr().cannot("find the server's port")?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(format!("http://{address}"))
    }

    /// Returns the start-up information, creating the first token if none exists.
    pub fn startup_info(&self) -> Result<StartupInfo> {
        let url = self.url()?;
        let first = self.server.auth.engine_for(Principal::Server).tokens().create_first()?;
        Ok(StartupInfo { sign_in: first.map(|first| format!("{url}/#token={}", first.token)), url })
    }

    /// Serves until INT or TERM.
    pub fn serve(self) -> Result<()> {
        if self.server.private.is_none() {
            let address = self.listener.local_addr().cannot("find the server's port")?;
            self.server.auth.engine_for(Principal::Server).serve_keepers(address)?;
            background::start(&self.server)?;
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(MAX_THREADS)
            .enable_all()
            .build()
            .cannot("start the server")?;
        let served = runtime.block_on(self.serve_requests()).cannot("serve");
        runtime.shutdown_background();
        served
    }

    async fn serve_requests(self) -> std::io::Result<()> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        self.listener.set_nonblocking(true)?;
        let listener = SocketListener(tokio::net::TcpListener::from_std(self.listener)?);
        let (shutdown, is_private) = (CancellationToken::new(), self.server.private.is_some());
        let service =
            router::router(&self.server).into_make_service_with_connect_info::<Connection>();
        let serving = axum::serve(listener, service)
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let serving = tokio::spawn(serving.into_future());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = private::stdin_closed(), if is_private => {}
        }
        tracing::info!("shutting down; sandboxes keep running");
        shutdown.cancel();
        let _ = tokio::time::timeout(GRACE, serving).await;
        Ok(())
    }
}
