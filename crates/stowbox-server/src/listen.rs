//! The life of a server: it binds, serves, and leaves its sandboxes running when it is told to end.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use serde::Serialize;
use stowbox_engine::{Attempt, Engine, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, Listener};
use crate::private::{self, PrivateToken};
use crate::{Server, chores, router};

/// How long the requests that are under way get to end. Streams are then cut, and resume.
const GRACE: Duration = Duration::from_secs(2);
/// Each open stream or command waits on a thread.
const MOST_THREADS: usize = 8192;

/// A server that has its port, and answers nothing yet.
pub struct Listening {
    server: Server,
    listener: TcpListener,
}

/// What a server tells its operator when it starts.
#[derive(Serialize)]
pub struct Greeting {
    /// Where it is.
    pub url: String,
    /// A link that signs a browser in, if there was no token yet.
    pub sign_in: Option<String>,
}

impl Listening {
    /// Takes `address`, or else the one in the settings.
    pub fn bind(engine: Engine, address: Option<SocketAddr>) -> Result<Self> {
        let engine = engine.for_server()?;
        let address = address.unwrap_or(engine.server_settings().listen);
        let listener = TcpListener::bind(address)
            .cannot(format_args!("listen on {address}"))
            .map_err(|error| error.with_hint("Give another address with --listen."))?;
        Ok(Self { server: Server::new(engine, None), listener })
    }

    /// Takes a free port of the loopback, to serve only the program that is given the returned token.
    pub fn bind_private(engine: Engine) -> Result<(Self, String)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot("find a free port")?;
        let token = PrivateToken::new()?;
        let value = token.0.to_string();
        Ok((Self { server: Server::new(engine, Some(token)), listener }, value))
    }

    /// Returns where it is.
    pub fn url(&self) -> Result<String> {
        let mut address = self.listener.local_addr().cannot("find the server's port")?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(format!("http://{address}"))
    }

    /// Makes the first token, if there is none.
    pub fn greeting(&self) -> Result<Greeting> {
        let url = self.url()?;
        let first = self.server.engine.create_first_token()?;
        Ok(Greeting { sign_in: first.map(|first| format!("{url}/#token={}", first.token)), url })
    }

    /// Serves until INT or TERM.
    pub fn serve(self) -> Result<()> {
        if self.server.private.is_none() {
            let address = self.listener.local_addr().cannot("find the server's port")?;
            self.server.engine.attend_to_pods(address)?;
            chores::start(&self.server)?;
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(MOST_THREADS)
            .enable_all()
            .build()
            .cannot("start the server")?;
        let served = runtime.block_on(self.answer()).cannot("serve");
        runtime.shutdown_background();
        served
    }

    async fn answer(self) -> std::io::Result<()> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        self.listener.set_nonblocking(true)?;
        let listener = Listener(tokio::net::TcpListener::from_std(self.listener)?);
        let (ending, is_private) = (CancellationToken::new(), self.server.private.is_some());
        let service =
            router::router(&self.server).into_make_service_with_connect_info::<Connection>();
        let serving =
            axum::serve(listener, service).with_graceful_shutdown(ending.clone().cancelled_owned());
        let serving = tokio::spawn(serving.into_future());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = private::abandoned(), if is_private => {}
        }
        tracing::info!("ending; sandboxes go on");
        ending.cancel();
        let _ = tokio::time::timeout(GRACE, serving).await;
        Ok(())
    }
}
