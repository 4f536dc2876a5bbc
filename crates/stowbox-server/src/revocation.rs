//! Closes a token's open connections when the token is revoked or its link expires.
//!
//! Every request is authorized through a [`Grant`]. One periodic query checks all of them, and the
//! connection itself is closed, so no route has to check for revocation.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{Extensions, Version};
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use jiff::Timestamp;
use stowbox_engine::server::{Authenticator, Token};
use stowbox_engine::{Engine, Error, ErrorKind, Result};
use stowbox_util::lock;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;

/// With [`GRACE`], this closes a connection within the documented two seconds.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// How long a stream gets to send its reader the error before the connection is reset.
const GRACE: Duration = Duration::from_millis(500);

/// The tokens that requests are using, each with the signal that ends one such request.
#[derive(Default)]
pub(crate) struct TokensInUse(Mutex<Vec<(Token, Weak<CancellationToken>)>>);

impl TokensInUse {
    /// Ends the requests whose token is no longer stored. An idle server makes no query.
    pub(crate) fn end_revoked(&self, auth: &Authenticator) {
        // The list is copied before the query, or a token created in between would look revoked.
        let in_use = {
            let mut all = self.lock();
            all.retain(|(_, ended)| ended.strong_count() > 0);
            all.clone()
        };
        if in_use.is_empty() {
            return;
        }
        // A database outage must not end every request.
        let Ok(stored) = auth.valid_tokens() else { return };
        let stored: HashMap<_, _> = stored.iter().map(|token| (&token.name, token)).collect();
        let revoked = in_use.iter().filter(|(token, _)| stored.get(&token.name) != Some(&token));
        revoked.filter_map(|(_, ended)| ended.upgrade()).for_each(|ended| ended.cancel());
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Token, Weak<CancellationToken>)>> {
        lock(&self.0)
    }
}

/// Ties one request's connection to the token that authorized it.
#[derive(Clone)]
pub(crate) struct Grant {
    in_use: Arc<TokensInUse>,
    connection: Connection,
    runtime: Handle,
    /// Cancelled when the token is revoked or expires.
    ended: Arc<CancellationToken>,
    /// Cancelled when the request no longer uses the connection.
    released: CancellationToken,
}

impl Grant {
    /// Returns the grant that [`attach_grant`] gave to a request.
    pub(crate) fn of(extensions: &Extensions) -> Result<Self> {
        let missing = || Error::new(ErrorKind::Failed, "the request came over no known connection");
        extensions.get().cloned().ok_or_else(missing)
    }

    /// Returns the engine that acts for `token`. The connection closes when that is revoked.
    pub(crate) fn admit(&self, auth: &Authenticator, token: Token) -> Engine {
        self.admit_until(auth, token, Timestamp::MAX)
    }

    /// Like [`Self::admit`], but the connection also closes at `until`.
    pub(crate) fn admit_until(
        &self,
        auth: &Authenticator,
        token: Token,
        until: Timestamp,
    ) -> Engine {
        let acting = auth.engine_for(token.clone().into());
        self.in_use.lock().push((token, Arc::downgrade(&self.ended)));
        let left = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
        let Self { connection, ended, released, .. } = self.clone();
        self.runtime.spawn(released.run_until_cancelled_owned(async move {
            let _ = tokio::time::timeout(left, ended.cancelled()).await;
            ended.cancel();
            tokio::time::sleep(GRACE).await;
            connection.reset();
        }));
        acting
    }

    /// Waits until the token is revoked or expires, and returns the error for the caller.
    pub(crate) async fn ended(&self) -> Error {
        self.ended.cancelled().await;
        revoked()
    }

    /// Fails if the token is revoked or has expired.
    pub(crate) fn check(&self) -> Result<()> {
        if self.ended.is_cancelled() { Err(revoked()) } else { Ok(()) }
    }
}

fn revoked() -> Error {
    Error::new(ErrorKind::Unauthorized, "the token has expired or was revoked")
        .with_hint("Make one on the server with `stowbox token create NAME`.")
}

/// Gives a request its [`Grant`], for as long as the request has the connection.
///
/// A proxy sends many callers' requests over one connection, and that must not close for a token
/// which it carried earlier.
pub(crate) async fn attach_grant(
    State(in_use): State<Arc<TokensInUse>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    mut request: Request,
    next: Next,
) -> Response {
    let released = CancellationToken::new();
    let guard = released.clone().drop_guard();
    request.extensions_mut().insert(Grant {
        in_use,
        connection: connection.clone(),
        runtime: Handle::current(),
        ended: Arc::default(),
        released,
    });
    if request.version() < Version::HTTP_2 {
        // This covers an upgrade too, after which no request comes.
        connection.keep_until_next_request(guard);
        return next.run(request).await;
    }
    // HTTP/2 carries requests side by side, so each lasts as long as its response's body.
    next.run(request).await.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held = &guard;
            error
        }))
    })
}
