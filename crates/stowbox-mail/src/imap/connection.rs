//! One IMAP connection, behind calls that block and that all have a time limit.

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
use stowbox_engine::{Attempt, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

const ANSWER_TIME: Duration = Duration::from_secs(60);
const DOWNLOAD_TIME: Duration = Duration::from_secs(600);
/// How often a server without IDLE is asked.
const POLL_INTERVAL: Duration = Duration::from_secs(20);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Debug {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Debug> Stream for T {}

pub(super) struct Connection {
    session: Session<Box<dyn Stream>>,
    line: Line,
    can_idle: bool,
    /// What must stay the same for a UID to keep its meaning.
    pub(super) identity: String,
}

struct Line {
    runtime: Runtime,
    server: String,
}

impl Line {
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
            .map_err(Error::worth_a_retry)
    }
}

impl Connection {
    pub(super) fn open(mailbox: &Mailbox, endpoint: &Endpoint) -> Result<Self> {
        let user = endpoint.user.as_ref().unwrap_or(&mailbox.account.address);
        let password = mailbox.password("IMAP_PASSWORD", endpoint)?;
        let folder = endpoint.folder.as_deref().unwrap_or("INBOX");
        let line = Line {
            runtime: crate::runtime()?,
            server: format!("{}:{}", endpoint.host, endpoint.port),
        };

        let client = line.wait("connect to", ANSWER_TIME, connect(endpoint))?;
        let login = async {
            client.login(user, password.expose_secret()).await.map_err(|(error, _)| error)
        };
        let mut session = line.wait("log in at", ANSWER_TIME, login)?;
        let can_idle = line.wait("talk to", ANSWER_TIME, session.capabilities())?.has_str("IDLE");
        let selected =
            line.wait(&format!("open {folder} at"), ANSWER_TIME, session.select(folder))?;
        let identity =
            format!("{user} {} {folder} {}", endpoint.host, selected.uid_validity.unwrap_or(0));
        Ok(Self { session, line, can_idle, identity })
    }

    /// Returns UIDs, in order.
    pub(super) fn search(&mut self, query: &str) -> Result<Vec<u32>> {
        let search = async {
            let found = self.session.uid_search(query).await?;
            // A connection that breaks off in the answer looks like an empty folder.
            self.session.run_command_and_check_ok("NOOP").await.map(|()| found)
        };
        let mut found = Vec::from_iter(self.line.wait("search at", ANSWER_TIME, search)?);
        found.sort_unstable();
        Ok(found)
    }

    /// Returns up to `limit` bytes of a section of a mail, if the server gives it.
    pub(super) fn fetch(&mut self, uid: u32, section: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let query = format!("BODY.PEEK[{section}]<0.{limit}>");
        let fetch =
            async { self.session.uid_fetch(uid.to_string(), query).await?.try_collect().await };
        let answers: Vec<Fetch> = self.line.wait("fetch a mail from", DOWNLOAD_TIME, fetch)?;
        Ok(answers.iter().find_map(|answer| answer.body().or(answer.header())).map(Vec::from))
    }

    pub(super) fn mark_read(&mut self, uid: u32) -> Result<()> {
        let store = async {
            let answers = self.session.uid_store(uid.to_string(), "+FLAGS.SILENT (\\Seen)").await?;
            answers.try_collect::<Vec<_>>().await.map(drop)
        };
        self.line.wait("mark a mail as read at", ANSWER_TIME, store)
    }

    /// Drops what the server has announced so far, since a search is about to find it.
    pub(super) fn forget_news(&self) {
        while self.session.unsolicited_responses.try_recv().is_ok() {}
    }

    /// Waits until the folder may have changed, or `time` has passed.
    pub(super) fn idle(self, time: Duration) -> Result<Self> {
        if !self.can_idle {
            std::thread::sleep(POLL_INTERVAL);
            return Ok(self);
        }
        let news = self.session.unsolicited_responses.clone();
        let mut handle = self.session.idle();
        let wait = async {
            handle.init().await?;
            // A mail that came since the search has been announced already.
            let mut earlier = std::iter::from_fn(|| news.try_recv().ok());
            if !news.is_full() && !earlier.any(|it| matches!(it, UnsolicitedResponse::Exists(_))) {
                let (change, _keeps_it_waiting) = handle.wait();
                tokio::time::timeout(time, change).await.ok().transpose()?;
            }
            handle.done().await
        };
        let session = self.line.wait("stay connected to", time + ANSWER_TIME, wait)?;
        Ok(Self { session, ..self })
    }

    pub(super) fn close(mut self) {
        let _ = self.line.wait("log out at", Duration::from_secs(5), self.session.logout());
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
