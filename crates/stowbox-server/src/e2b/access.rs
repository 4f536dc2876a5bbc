//! Who is asking.
//!
//! The control plane takes an API token. For each sandbox and volume it hands out a ticket, which
//! stands for that token there alone: it has the token's bounds, and ends when that is revoked.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use stowbox_engine::leases::{Lease, Leases};
use stowbox_engine::living::Living;
use stowbox_engine::serving::is_same_secret;
use stowbox_engine::{Engine, Result};

use super::{Answer, Refusal, blocking, ports};
use crate::revocation::Grant;

/// What a ticket opens.
#[derive(Clone, Copy, Debug)]
pub(super) enum Door {
    Daemon,
    Ports,
    Volume,
}

impl Door {
    pub(super) fn ticket(self, engine: &Engine, id: &str) -> Result<String> {
        engine.issue_ticket(&self.subject(id), Timestamp::MAX)
    }

    /// Returns the engine that acts for the holder of `ticket`.
    pub(super) fn open(
        self,
        engine: &Engine,
        grant: &Grant,
        id: &str,
        ticket: &str,
    ) -> Result<Engine> {
        let (token, _) = engine.redeem_ticket(ticket, &self.subject(id))?;
        Ok(grant.admit(engine, token))
    }

    fn subject(self, id: &str) -> String {
        let door = match self {
            Self::Daemon => "daemon",
            Self::Ports => "ports",
            Self::Volume => "volume",
        };
        format!("e2b {door} {id}")
    }
}

pub(super) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A caller of the control plane.
pub(super) struct Customer {
    engine: Engine,
    grant: Grant,
    key: String,
    /// The domain under which this caller finds sandboxes' ports.
    pub(super) domain: String,
}

impl FromRequestParts<Engine> for Customer {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Answer<Self> {
        let key = header_text(&parts.headers, "x-api-key").ok_or_else(|| {
            Refusal::unauthorized("set E2B_API_KEY to a token from `stowbox token create --e2b`")
        })?;
        Ok(Self {
            engine: engine.clone(),
            grant: Grant::of(&parts.extensions)?,
            key: key.into(),
            domain: ports::domain(engine, &parts.uri, &parts.headers),
        })
    }
}

impl Customer {
    /// Checks the token, and does `work` within its bounds.
    pub(super) async fn call<T: Send + 'static>(
        self,
        work: impl FnOnce(&Engine, Leases) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        blocking(move || {
            let engine = self.grant.admit(&self.engine, self.engine.authenticate(&self.key)?);
            work(&engine, engine.leases()?)
        })
        .await
    }
}

/// A caller of a sandbox's daemon, of whom nothing has been checked yet.
pub(super) struct Visitor {
    engine: Engine,
    pub(super) grant: Grant,
    sandbox: Option<String>,
    ticket: Option<String>,
    pub(super) user: Option<String>,
}

/// A visitor who has been let into a running sandbox.
pub(super) struct Inside {
    pub(super) living: Living,
    pub(super) user: Option<String>,
}

/// What a signed URL claims.
pub(super) struct Signed<'a> {
    pub(super) path: &'a str,
    pub(super) operation: &'a str,
    pub(super) signature: &'a str,
    pub(super) expiration: Option<i64>,
}

impl FromRequestParts<Engine> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Answer<Self> {
        let login = header_text(&parts.headers, header::AUTHORIZATION.as_str())
            .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let login = login.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Self {
            engine: engine.clone(),
            grant: Grant::of(&parts.extensions)?,
            sandbox: ports::addressee(&parts.uri, &parts.headers).map(|(_, id)| id),
            ticket: header_text(&parts.headers, "x-access-token").map(String::from),
            user: login.and_then(|login| login.split(':').next().map(String::from)),
        })
    }
}

impl Visitor {
    pub(super) fn enter(self) -> Answer<Inside> {
        let (id, ticket) = (self.sandbox.as_deref().zip(self.ticket.as_deref()))
            .ok_or_else(|| Refusal::unauthorized("name the sandbox, and show its access token"))?;
        let engine = Door::Daemon.open(&self.engine, &self.grant, id, ticket)?;
        let leases = engine.leases()?;
        let lease = leases.get(id).and_then(|lease| leases.awake(lease));
        let living = leases.living(&lease.map_err(Refusal::on_the_way_in)?);
        Ok(Inside { living, user: self.user.filter(|user| !user.is_empty()) })
    }

    /// A signed URL names neither its token nor, on a shared host, its sandbox. So each is tried.
    pub(super) fn enter_signed(self, signed: &Signed) -> Answer<Inside> {
        let Signed { path, operation, signature, expiration } = signed;
        let user = self.user.as_deref().unwrap_or_default();
        let until = expiration.map(|time| format!(":{time}")).unwrap_or_default();
        let fits = |ticket: &str| {
            let own =
                digest(&SHA256, format!("{path}:{operation}:{user}:{ticket}{until}").as_bytes());
            is_same_secret(&format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(own)), signature)
        };

        let mut leases = self.engine.leases()?.all()?;
        let is_meant = |lease: &Lease| match &self.sandbox {
            Some(id) => id == lease.id().as_str(),
            None => lease.is_running() || lease.terms().wakes,
        };
        leases.retain(is_meant);
        for token in self.engine.tokens()?.iter().filter(|token| !token.read_only) {
            let engine = self.engine.acting_for(token);
            for lease in leases.iter().filter(|it| engine.sees(it.record.project.as_deref())) {
                let ticket = Door::Daemon.ticket(&engine, lease.id().as_str())?;
                if !fits(&ticket) {
                    continue;
                }
                if expiration.is_some_and(|time| time < Timestamp::now().as_second()) {
                    return Err(Refusal::unauthorized("signature is already expired"));
                }
                let sandbox = Some(lease.id().to_string());
                return Self { sandbox, ticket: Some(ticket), ..self }.enter();
            }
        }
        Err(Refusal::unauthorized("invalid signature"))
    }
}
