//! Closes what a token holds open, once that token is revoked or its link expires.
//!
//! Every request gets a [`Grant`], through which it is let in. One query serves all of them, and
//! the connection itself is closed, so no route has to look for a revocation.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{Extensions, Version};
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::BodyExt;
use jiff::Timestamp;
use stowbox_engine::serving::Token;
use stowbox_engine::{Engine, Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;

/// With [`GRACE`], this keeps the promise of two seconds.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(400);
/// How long a stream has to tell its reader why it ends.
const GRACE: Duration = Duration::from_millis(500);

/// The tokens that requests are using, each with the signal that ends one such request.
#[derive(Default)]
pub(crate) struct TokensInUse(Mutex<Vec<(Token, Weak<CancellationToken>)>>);

impl TokensInUse {
    /// Ends the requests whose token is no longer stored. An idle server asks nothing.
    pub(crate) fn end_revoked(&self, engine: &Engine) {
        // This comes before the query, which would not show a token that is made meanwhile.
        let in_use = {
            let mut all = self.lock();
            all.retain(|(_, ended)| ended.strong_count() > 0);
            all.clone()
        };
        if in_use.is_empty() {
            return;
        }
        // A database that does not answer has revoked nothing.
        let Ok(stored) = engine.tokens() else { return };
        let stored: HashMap<_, _> = stored.iter().map(|token| (&token.name, token)).collect();
        let revoked = in_use.iter().filter(|(token, _)| stored.get(&token.name) != Some(&token));
        revoked.filter_map(|(_, ended)| ended.upgrade()).for_each(|ended| ended.cancel());
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Token, Weak<CancellationToken>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ties one request's connection to the token that lets it in.
#[derive(Clone)]
pub(crate) struct Grant {
    in_use: Arc<TokensInUse>,
    connection: Connection,
    runtime: Handle,
    /// The token has been revoked, or has expired.
    ended: Arc<CancellationToken>,
    /// The request no longer has the connection.
    released: CancellationToken,
}

impl Grant {
    /// Returns the one that [`attach_grant`] gave to a request.
    pub(crate) fn of(extensions: &Extensions) -> Result<Self> {
        let missing = || Error::new(ErrorKind::Failed, "the request came over no known connection");
        extensions.get().cloned().ok_or_else(missing)
    }

    /// Returns the engine that acts for `token`. The connection closes when that is revoked.
    pub(crate) fn admit(&self, engine: &Engine, token: Token) -> Engine {
        self.admit_until(engine, token, Timestamp::MAX)
    }

    /// The same, for a link that expires.
    pub(crate) fn admit_until(&self, engine: &Engine, token: Token, until: Timestamp) -> Engine {
        let acting = engine.acting_for(&token);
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

    /// Returns once the token is no longer good, with the error to tell the caller.
    pub(crate) async fn ended(&self) -> Error {
        self.ended.cancelled().await;
        revoked()
    }

    /// Fails if the token is no longer good.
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
