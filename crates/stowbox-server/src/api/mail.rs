//! Mail agents: their threads, memory and outbox, and Resend's webhook.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use serde::{Deserialize, Serialize};
use stowbox_engine::mail::{
    Account, Incoming, IncomingState, MailStore, Outgoing, OutgoingState, Thread,
};
use stowbox_engine::{Error, Page, Paging, Principal, Result};
use stowbox_mail::Webhook;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::caller::{Caller, blocking};
use crate::extract::{Json, Path, Query};
use crate::problem::Problem;
use crate::state::Server;

/// A webhook event is small, since it carries neither the mail's body nor its attachments.
const MAX_EVENT_BYTES: usize = 1 << 20;

pub(super) fn routes() -> OpenApiRouter<Server> {
    OpenApiRouter::new()
        .routes(routes!(list_mail_agents))
        .routes(routes!(list_threads))
        .routes(routes!(get_thread))
        .routes(routes!(list_inbox))
        .routes(routes!(list_outbox))
        .routes(routes!(retry_mail))
        .routes(routes!(get_memory, put_memory))
}

/// Returns Resend's webhook route, which is authenticated by a signature and not by a token.
pub(crate) fn webhook() -> Router<Server> {
    Router::new().route("/mail/resend", post(receive_webhook))
}

async fn receive_webhook(
    State(server): State<Server>,
    headers: HeaderMap,
    body: Body,
) -> Result<&'static str, Problem> {
    let body = to_bytes(body, MAX_EVENT_BYTES).await.map_err(|_| {
        let error =
            Error::invalid(format_args!("the event is over the limit of {MAX_EVENT_BYTES} bytes"));
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, error)
    })?;
    let receive = move || {
        let text =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (id, timestamp, signatures) =
            (text("svix-id"), text("svix-timestamp"), text("svix-signature"));
        stowbox_mail::receive_webhook(
            &server.auth.engine_for(Principal::Server),
            &Webhook { id, timestamp, signatures, body: &body },
        )
    };
    for receipt in blocking(receive).await? {
        tracing::info!(job = "mail", "{receipt}");
    }
    Ok("ok\n")
}

async fn read<T: Send + 'static>(
    caller: Caller,
    agent: String,
    query: impl FnOnce(MailStore) -> Result<T> + Send + 'static,
) -> Result<Json<T>, Problem> {
    caller.call(move |engine| query(engine.mailboxes().get(&agent)?.store()?)).await.map(Json)
}

/// List the agents that can be written to
#[utoipa::path(get, path = "/mail", tag = "mail", params(Paging),
    responses((status = OK, description = "A page of them", body = Page<Account>)))]
async fn list_mail_agents(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Account>>, Problem> {
    let list = caller.call(move |engine| {
        let accounts = engine.mailboxes().list()?.into_iter().map(|mailbox| mailbox.account);
        paging.of(accounts.collect(), |account| account.workspace.to_string())
    });
    list.await.map(Json)
}

/// List an agent's threads, the one with the latest mail first
#[utoipa::path(get, path = "/mail/{agent}/threads", tag = "mail", params(("agent" = String, Path), Paging),
    responses((status = OK, description = "A page of them", body = Page<Thread>)))]
async fn list_threads(
    caller: Caller,
    Path(agent): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Thread>>, Problem> {
    read(caller, agent, move |store| store.threads(&paging)).await
}

/// A thread with its mail, oldest first.
#[derive(Serialize, ToSchema)]
struct WholeMailThread {
    #[serde(flatten)]
    thread: Thread,
    /// The received mail.
    incoming: Vec<Incoming>,
    /// The sent and queued mail.
    outgoing: Vec<Outgoing>,
}

/// Read a thread
#[utoipa::path(get, path = "/mail/{agent}/threads/{id}", tag = "mail",
    params(("agent" = String, Path), ("id" = String, Path)),
    responses((status = OK, description = "The thread", body = WholeMailThread)))]
async fn get_thread(
    caller: Caller,
    Path((agent, id)): Path<(String, String)>,
) -> Result<Json<WholeMailThread>, Problem> {
    let whole = move |store: MailStore| {
        let (incoming, outgoing) = (store.incoming_of(&id)?, store.outgoing_of(&id)?);
        Ok(WholeMailThread { thread: store.thread(&id)?, incoming, outgoing })
    };
    read(caller, agent, whole).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InboxFilter {
    /// Only those in this state.
    state: Option<IncomingState>,
}

/// List the mail that an agent got, ignored mail included, newest first
#[utoipa::path(get, path = "/mail/{agent}/inbox", tag = "mail", params(("agent" = String, Path), InboxFilter, Paging),
    responses((status = OK, description = "A page of it", body = Page<Incoming>)))]
async fn list_inbox(
    caller: Caller,
    Path(agent): Path<String>,
    Query(InboxFilter { state }): Query<InboxFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Incoming>>, Problem> {
    read(caller, agent, move |store| store.inbox(state, &paging)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OutboxFilter {
    /// Only those in this state.
    state: Option<OutgoingState>,
}

/// List the mail that an agent has sent or is to send, newest first
#[utoipa::path(get, path = "/mail/{agent}/outbox", tag = "mail", params(("agent" = String, Path), OutboxFilter, Paging),
    responses((status = OK, description = "A page of it", body = Page<Outgoing>)))]
async fn list_outbox(
    caller: Caller,
    Path(agent): Path<String>,
    Query(OutboxFilter { state }): Query<OutboxFilter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Outgoing>>, Problem> {
    read(caller, agent, move |store| store.outbox(state, &paging)).await
}

/// Retry sending a mail
#[utoipa::path(post, path = "/mail/{agent}/outbox/{id}/retry", tag = "mail",
    params(("agent" = String, Path), ("id" = String, Path)),
    responses((status = OK, description = "The mail, now waiting", body = Outgoing)))]
async fn retry_mail(
    caller: Caller,
    Path((agent, id)): Path<(String, String)>,
) -> Result<Json<Outgoing>, Problem> {
    caller
        .call(move |engine| stowbox_mail::retry(&engine.mailboxes().get(&agent)?, &id))
        .await
        .map(Json)
}

/// An agent's memory file.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MailMemory {
    /// All of `/data/MEMORY.md`.
    text: String,
}

/// Read an agent's memory
#[utoipa::path(get, path = "/mail/{agent}/memory", tag = "mail", params(("agent" = String, Path)),
    responses((status = OK, description = "The memory", body = MailMemory)))]
async fn get_memory(
    caller: Caller,
    Path(agent): Path<String>,
) -> Result<Json<MailMemory>, Problem> {
    let text =
        caller.call(move |engine| stowbox_mail::memory(&engine.mailboxes().get(&agent)?)).await?;
    Ok(Json(MailMemory { text }))
}

/// Replace an agent's memory
#[utoipa::path(put, path = "/mail/{agent}/memory", tag = "mail", params(("agent" = String, Path)),
    request_body = MailMemory, responses((status = OK, description = "The memory", body = MailMemory)))]
async fn put_memory(
    caller: Caller,
    Path(agent): Path<String>,
    Json(memory): Json<MailMemory>,
) -> Result<Json<MailMemory>, Problem> {
    let put = caller.call(move |engine| {
        stowbox_mail::set_memory(&engine.mailboxes().get(&agent)?, &memory.text).map(|()| memory)
    });
    put.await.map(Json)
}
