//! Authentication. A handler reaches the engine only through its [`Caller`].

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use stowbox_engine::{Cannot, Engine, Error, ErrorKind, Principal, Result};

use crate::problem::Problem;
use crate::revocation::Grant;
use crate::state::Server;
use crate::wire::{API_PREFIX, TOKEN_SUBPROTOCOL};

/// The holder of a valid token. A read-only token passes only for safe HTTP methods.
#[derive(Clone)]
pub(crate) struct Caller {
    engine: Engine,
    grant: Grant,
}

/// The holder of any valid token, for a `POST` that changes nothing.
pub(crate) struct AnyCaller(pub(crate) Caller);

impl Caller {
    /// Finds the caller whose token has this value.
    async fn with_token(server: &Server, grant: Grant, value: String) -> Result<Self> {
        let auth = server.auth.clone();
        if let Some(token) = &server.private {
            return token
                .check(&value)
                .map(|()| Self { engine: auth.engine_for(Principal::User), grant });
        }
        blocking(move || Ok(Self { engine: grant.admit(&auth, auth.authenticate(&value)?), grant }))
            .await
    }

    /// Returns the engine, limited to this caller's permissions. Its calls block.
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Returns the handle that signals the token's revocation.
    pub(crate) fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Runs `work` on a blocking thread. The work continues if the request is dropped.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        let engine = self.engine.clone();
        Ok(blocking(move || work(&engine)).await?)
    }
}

/// Runs `work` on a blocking thread.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.cannot("answer")?
}

/// Starts `work` on a blocking thread, whose log lines have the request's id.
pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work))
}

impl FromRequestParts<Server> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Self, Problem> {
        let AnyCaller(caller) = AnyCaller::from_request_parts(parts, server).await?;
        if !parts.method.is_safe() {
            caller.engine.principal().check_may_write()?;
        }
        Ok(caller)
    }
}

impl FromRequestParts<Server> for AnyCaller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Server) -> Result<Self, Problem> {
        let grant = Grant::of(&parts.extensions)?;
        if let Some(value) = token_in(&parts.headers) {
            return Ok(Self(Caller::with_token(server, grant, value.to_owned()).await?));
        }
        let takes_a_ticket = parts.method.is_safe() && server.private.is_none();
        let (rest, ticket) =
            split_ticket(&parts.uri).filter(|_| takes_a_ticket).ok_or_else(|| {
                Error::new(ErrorKind::Unauthorized, "the request has no token").with_hint(
                    "Send `Authorization: Bearer TOKEN`. `stowbox token create NAME` makes one.",
                )
            })?;
        let (auth, subject) = (server.auth.clone(), format!("{API_PREFIX}{rest}"));
        let redeem = move || {
            // The ticket's expiry is not enforced further: a download may outlast it.
            let (token, _) = auth.redeem_ticket(&ticket, &subject)?;
            Ok(Caller { engine: grant.admit(&auth, token), grant })
        };
        parts.uri = rest;
        Ok(Self(blocking(redeem).await?))
    }
}

fn token_in(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name)?.to_str().ok();
    let bearer = text(AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // A browser's WebSocket cannot set `Authorization`, so it sends the token as a subprotocol.
    let offered = || {
        text(SEC_WEBSOCKET_PROTOCOL)?
            .split(',')
            .find_map(|name| name.trim().strip_prefix(TOKEN_SUBPROTOCOL))
    };
    bearer.map(|(_, value)| value.trim()).or_else(offered)
}

/// Takes a ticket off the end of the query.
fn split_ticket(uri: &Uri) -> Option<(Uri, String)> {
    let (rest, ticket) = uri.path_and_query()?.as_str().rsplit_once("ticket=")?;
    Some((rest.strip_suffix(['?', '&'])?.parse().ok()?, ticket.to_owned()))
}
