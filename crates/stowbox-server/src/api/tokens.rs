//! Tokens, and tickets: short-lived signed URLs for requests that cannot set a header.

use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_engine::server::{NewToken, Token, TokenRequest};
use stowbox_engine::{Error, Page, Paging};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::{AnyCaller, Caller};
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;
use crate::wire::API_PREFIX;

const TICKET_LIFETIME: Duration = Duration::from_secs(60);

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(get_me))
        .routes(routes!(create_token, list_tokens))
        .routes(routes!(delete_token))
        .routes(routes!(create_ticket))
}

/// The caller's token, and the server's version.
#[derive(Serialize, ToSchema)]
struct Me {
    #[serde(flatten)]
    #[schema(value_type = Token)]
    token: Option<Token>,
    /// The version of stowbox.
    version: &'static str,
}

/// Describe the caller's own token
#[utoipa::path(get, path = "/me", tag = "tokens", responses((status = OK, description = "The token", body = Me)))]
async fn get_me(caller: Caller) -> Json<Me> {
    Json(Me {
        token: caller.engine().principal().token().cloned(),
        version: env!("CARGO_PKG_VERSION"),
    })
}

/// Make a token
#[utoipa::path(post, path = "/tokens", tag = "tokens", request_body = TokenRequest,
    responses((status = CREATED, description = "The token, with its value", body = NewToken)))]
async fn create_token(
    caller: Caller,
    Json(request): Json<TokenRequest>,
) -> Result<(StatusCode, Json<NewToken>), Problem> {
    Ok((StatusCode::CREATED, Json(caller.call(|engine| engine.tokens().create(request)).await?)))
}

/// List the tokens
#[utoipa::path(get, path = "/tokens", tag = "tokens", params(Paging),
    responses((status = OK, description = "A page of them", body = Page<Token>)))]
async fn list_tokens(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>, Problem> {
    caller
        .call(move |engine| paging.of(engine.tokens().list()?, |token| token.name.clone()))
        .await
        .map(Json)
}

/// Revoke a token
#[utoipa::path(delete, path = "/tokens/{name}", tag = "tokens", params(("name" = String, Path)),
    responses((status = OK, description = "The token that was", body = Token)))]
async fn delete_token(caller: Caller, Path(name): Path<String>) -> Result<Json<Token>, Problem> {
    caller.call(move |engine| engine.tokens().remove(&name)).await.map(Json)
}

/// The request that a ticket is for.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TicketRequest {
    /// A path and its query, encoded as they will be sent.
    path: String,
}

/// A link that needs no token.
#[derive(Serialize, ToSchema)]
struct Ticket {
    /// The path and query to `GET`.
    url: String,
}

/// Make a link to one `GET` that is good for a minute, as a browser's download needs
#[utoipa::path(post, path = "/tickets", tag = "tokens", request_body = TicketRequest,
    responses((status = OK, description = "The link", body = Ticket)))]
async fn create_ticket(
    AnyCaller(caller): AnyCaller,
    Json(TicketRequest { path }): Json<TicketRequest>,
) -> Result<Json<Ticket>, Problem> {
    if !path.starts_with('/') {
        return Err(Error::invalid("path does not start with `/`").into());
    }
    let path = format!("{API_PREFIX}{}", path.strip_prefix(API_PREFIX).unwrap_or(&path));
    let ticket = caller.call(move |engine| {
        let ticket = engine.tokens().issue_ticket(&path, Timestamp::now() + TICKET_LIFETIME)?;
        let separator = if path.contains('?') { '&' } else { '?' };
        Ok(Ticket { url: format!("{path}{separator}ticket={ticket}") })
    });
    ticket.await.map(Json)
}
