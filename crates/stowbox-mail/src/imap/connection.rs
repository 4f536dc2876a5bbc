//! One IMAP connection, with blocking calls that each have a timeout.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_imap::error::Result as ImapResult;
use async_imap::types::{Fetch, UnsolicitedResponse};
use async_imap::{Client, Session};
use futures_util::TryStreamExt;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::ExposeSecret;
use stowbox_engine::mail::{Endpoint, Mailbox, Security};
use stowbox_engine::{Cannot, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
/// How often to poll a server that lacks IDLE.
const POLL_INTERVAL: Duration = Duration::from_secs(20);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Debug {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Debug> Stream for T {}

pub(super) struct Connection {
    session: Session<Box<dyn Stream>>,
    driver: Driver,
    can_idle: bool,
    /// The user, host, folder and `UIDVALIDITY`. UIDs are comparable only while this is unchanged.
    pub(super) identity: String,
}

struct Driver {
    runtime: Runtime,
    server: String,
}

impl Driver {
    fn wait<T>(
        &self,
        action: &str,
        limit: Duration,
        call: impl Future<Output = ImapResult<T>>,
    ) -> Result<T> {
        let action = format!("{action} {}", self.server);
        let answer = self.runtime.block_on(async { tokio::time::timeout(limit, call).await });
        answer
            .cannot(&action)
            .and_then(|answer| answer.cannot(&action))
            .map_err(Error::into_temporary)
    }
}

impl Connection {
    pub(super) fn open(mailbox: &Mailbox, endpoint: &Endpoint) -> Result<Self> {
        let user = endpoint.user.as_ref().unwrap_or(&mailbox.account.address);
        let password = mailbox.password("IMAP_PASSWORD", endpoint)?;
        let folder = endpoint.folder.as_deref().unwrap_or("INBOX");
        let driver = Driver {
            runtime: crate::util::runtime()?,
            server: format!("{}:{}", endpoint.host, endpoint.port),
        };

        let client = driver.wait("connect to", RESPONSE_TIMEOUT, connect(endpoint))?;
        let login = async {
            client.login(user, password.expose_secret()).await.map_err(|(error, _)| error)
        };
        let mut session = driver.wait("log in at", RESPONSE_TIMEOUT, login)?;
        let can_idle =
            driver.wait("talk to", RESPONSE_TIMEOUT, session.capabilities())?.has_str("IDLE");
        let selected =
            driver.wait(&format!("open {folder} at"), RESPONSE_TIMEOUT, session.select(folder))?;
        let identity =
            format!("{user} {} {folder} {}", endpoint.host, selected.uid_validity.unwrap_or(0));
        Ok(Self { session, driver, can_idle, identity })
    }

    /// Returns the matching UIDs, sorted.
    pub(super) fn search(&mut self, query: &str) -> Result<Vec<u32>> {
        let search = async {
            let found = self.session.uid_search(query).await?;
            // The `NOOP` detects a dropped connection, which would otherwise look like an empty
            // folder.
            self.session.run_command_and_check_ok("NOOP").await.map(|()| found)
        };
        let mut found = Vec::from_iter(self.driver.wait("search at", RESPONSE_TIMEOUT, search)?);
        found.sort_unstable();
        Ok(found)
    }

    /// Returns up to `limit` bytes of a section of a mail, if the server gives it.
    pub(super) fn fetch(&mut self, uid: u32, section: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let query = format!("BODY.PEEK[{section}]<0.{limit}>");
        let fetch =
            async { self.session.uid_fetch(uid.to_string(), query).await?.try_collect().await };
        let answers: Vec<Fetch> = self.driver.wait("fetch a mail from", DOWNLOAD_TIMEOUT, fetch)?;
        Ok(answers.iter().find_map(|answer| answer.body().or(answer.header())).map(Vec::from))
    }

    pub(super) fn mark_read(&mut self, uid: u32) -> Result<()> {
        let store = async {
            let answers = self.session.uid_store(uid.to_string(), "+FLAGS.SILENT (\\Seen)").await?;
            answers.try_collect::<Vec<_>>().await.map(drop)
        };
        self.driver.wait("mark a mail as read at", RESPONSE_TIMEOUT, store)
    }

    /// Drops the queued new-mail notifications, since the next search finds that mail anyway.
    pub(super) fn clear_notifications(&self) {
        while self.session.unsolicited_responses.try_recv().is_ok() {}
    }

    /// Waits until the folder may have changed, or `time` has passed.
    pub(super) fn idle(self, time: Duration) -> Result<Self> {
        if !self.can_idle {
            std::thread::sleep(POLL_INTERVAL);
            return Ok(self);
        }
        let notifications = self.session.unsolicited_responses.clone();
        let mut handle = self.session.idle();
        let wait = async {
            handle.init().await?;
            // IDLE is skipped if mail arrived since the search, as the server does not announce it
            // twice.
            let mut earlier = std::iter::from_fn(|| notifications.try_recv().ok());
            if !notifications.is_full()
                && !earlier.any(|it| matches!(it, UnsolicitedResponse::Exists(_)))
            {
                let (change, _keeps_it_waiting) = handle.wait();
                tokio::time::timeout(time, change).await.ok().transpose()?;
            }
            handle.done().await
        };
        let session = self.driver.wait("stay connected to", time + RESPONSE_TIMEOUT, wait)?;
        Ok(Self { session, ..self })
    }

    pub(super) fn close(mut self) {
        let _ = self.driver.wait("log out at", Duration::from_secs(5), self.session.logout());
    }
}

async fn connect(endpoint: &Endpoint) -> ImapResult<Client<Box<dyn Stream>>> {
    let mut stream: Box<dyn Stream> =
        Box::new(TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?);
    if endpoint.security == Security::Tls {
        stream = secure(stream, &endpoint.host).await?;
    }
    let mut client = Client::new(stream);
    client.read_response().await?;
    if endpoint.security == Security::StartTls {
        client.run_command_and_check_ok("STARTTLS", None).await?;
        client = Client::new(secure(client.into_inner(), &endpoint.host).await?);
    }
    Ok(client)
}

async fn secure(stream: Box<dyn Stream>, host: &str) -> std::io::Result<Box<dyn Stream>> {
    #[expect(deprecated, reason = "its successor needs aws-lc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(std::io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(std::io::Error::other)?;
    Ok(Box::new(
        TlsConnector::from(Arc::new(builder.with_no_client_auth())).connect(name, stream).await?,
    ))
}
