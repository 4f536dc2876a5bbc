//! Authentication for the E2B API.
//!
//! The control plane takes an API token, and issues a ticket for each sandbox and volume. A ticket
//! is valid only there, has its token's permissions, and ends when that token is revoked.

use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use stowbox_engine::e2b::{E2b, E2bSandbox};
use stowbox_engine::sandbox::RunningSandbox;
use stowbox_engine::server::{Authenticator, is_same_secret};
use stowbox_engine::{Engine, Principal, Result};

use super::address::{self, header_text};
use super::{E2bError, E2bResult, blocking};
use crate::revocation::Grant;

/// The resource that a ticket gives access to.
#[derive(Clone, Copy, Debug)]
pub(super) enum TicketScope {
    Daemon,
    Ports,
    Volume,
}

impl TicketScope {
    pub(super) fn ticket(self, engine: &Engine, id: &str) -> Result<String> {
        engine.tokens().issue_ticket(&self.subject(id), Timestamp::MAX)
    }

    /// Returns the engine that acts for the holder of `ticket`.
    pub(super) fn redeem(
        self,
        auth: &Authenticator,
        grant: &Grant,
        id: &str,
        ticket: &str,
    ) -> Result<Engine> {
        let (token, _) = auth.redeem_ticket(ticket, &self.subject(id))?;
        Ok(grant.admit(auth, token))
    }

    fn subject(self, id: &str) -> String {
        let scope = match self {
            Self::Daemon => "daemon",
            Self::Ports => "ports",
            Self::Volume => "volume",
        };
        format!("e2b {scope} {id}")
    }
}

/// A caller of the control plane.
pub(super) struct ApiCaller {
    auth: Authenticator,
    grant: Grant,
    key: String,
    /// The domain under which this caller finds sandboxes' ports.
    pub(super) domain: String,
}

impl FromRequestParts<Authenticator> for ApiCaller {
    type Rejection = E2bError;

    async fn from_request_parts(parts: &mut Parts, auth: &Authenticator) -> E2bResult<Self> {
        let key = header_text(&parts.headers, "x-api-key").ok_or_else(|| {
            E2bError::unauthorized("set E2B_API_KEY to a token from `stowbox token create --e2b`")
        })?;
        Ok(Self {
            auth: auth.clone(),
            grant: Grant::of(&parts.extensions)?,
            key: key.into(),
            domain: address::domain(auth, &parts.uri, &parts.headers),
        })
    }
}

impl ApiCaller {
    /// Checks the token, and runs `work` with its permissions.
    pub(super) async fn call<T: Send + 'static>(
        self,
        work: impl FnOnce(&Engine, E2b) -> E2bResult<T> + Send + 'static,
    ) -> E2bResult<T> {
        blocking(move || {
            let engine = self.grant.admit(&self.auth, self.auth.authenticate(&self.key)?);
            work(&engine, engine.e2b()?)
        })
        .await
    }
}

/// A caller of a sandbox's daemon (E2B's envd), not yet authenticated.
pub(super) struct DaemonCaller {
    auth: Authenticator,
    pub(super) grant: Grant,
    sandbox: Option<String>,
    ticket: Option<String>,
    pub(super) user: Option<String>,
}

/// An authenticated caller's access to a running sandbox.
pub(super) struct DaemonSession {
    pub(super) sandbox: RunningSandbox,
    pub(super) user: Option<String>,
}

/// The unverified fields of a signed URL.
pub(super) struct SignedUrl<'a> {
    pub(super) path: &'a str,
    pub(super) operation: &'a str,
    pub(super) signature: &'a str,
    pub(super) expiration: Option<i64>,
}

impl FromRequestParts<Authenticator> for DaemonCaller {
    type Rejection = E2bError;

    async fn from_request_parts(parts: &mut Parts, auth: &Authenticator) -> E2bResult<Self> {
        let login = header_text(&parts.headers, header::AUTHORIZATION.as_str())
            .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let login = login.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Self {
            auth: auth.clone(),
            grant: Grant::of(&parts.extensions)?,
            sandbox: address::target_of(&parts.uri, &parts.headers).map(|(_, id)| id),
            ticket: header_text(&parts.headers, "x-access-token").map(String::from),
            user: login.and_then(|login| login.split(':').next().map(String::from)),
        })
    }
}

impl DaemonCaller {
    pub(super) fn authorize(self) -> E2bResult<DaemonSession> {
        let (id, ticket) = (self.sandbox.as_deref().zip(self.ticket.as_deref()))
            .ok_or_else(|| E2bError::unauthorized("name the sandbox, and show its access token"))?;
        let engine = TicketScope::Daemon.redeem(&self.auth, &self.grant, id, ticket)?;
        let e2b = engine.e2b()?;
        let sandbox = e2b.get(id).and_then(|sandbox| e2b.ensure_running(sandbox));
        let sandbox = e2b.open(&sandbox.map_err(E2bError::from_lookup)?);
        Ok(DaemonSession { sandbox, user: self.user.filter(|user| !user.is_empty()) })
    }

    /// Tries each token and sandbox, since a signed URL names neither on a shared host.
    pub(super) fn authorize_signed(self, signed: &SignedUrl) -> E2bResult<DaemonSession> {
        let SignedUrl { path, operation, signature, expiration } = signed;
        let user = self.user.as_deref().unwrap_or_default();
        let until = expiration.map(|time| format!(":{time}")).unwrap_or_default();
        let matches_signature = |ticket: &str| {
            let own =
                digest(&SHA256, format!("{path}:{operation}:{user}:{ticket}{until}").as_bytes());
            is_same_secret(&format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(own)), signature)
        };

        let mut candidates = self.auth.engine_for(Principal::Server).e2b()?.all()?;
        let is_candidate = |sandbox: &E2bSandbox| match &self.sandbox {
            Some(id) => id == sandbox.id().as_str(),
            None => sandbox.is_running() || sandbox.config().auto_resume,
        };
        candidates.retain(is_candidate);
        for token in self.auth.valid_tokens()?.into_iter().filter(|token| !token.read_only) {
            let engine = self.auth.engine_for(token.into());
            for sandbox in
                candidates.iter().filter(|it| engine.principal().sees(it.record.project.as_deref()))
            {
                let ticket = TicketScope::Daemon.ticket(&engine, sandbox.id().as_str())?;
                if !matches_signature(&ticket) {
                    continue;
                }
                if expiration.is_some_and(|time| time < Timestamp::now().as_second()) {
                    return Err(E2bError::unauthorized("signature is already expired"));
                }
                let sandbox = Some(sandbox.id().to_string());
                return Self { sandbox, ticket: Some(ticket), ..self }.authorize();
            }
        }
        Err(E2bError::unauthorized("invalid signature"))
    }
}
