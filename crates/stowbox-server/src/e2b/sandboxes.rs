//! The control plane's routes for sandboxes and their snapshots.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};
use stowbox_engine::e2b::{E2bFilter, E2bSnapshot, ResumeOptions};
use stowbox_engine::sandbox::OpErrorKind;
use stowbox_engine::server::Authenticator;
use stowbox_engine::{Page, Paging};

use super::access::ApiCaller;
use super::address::header_text;
use super::models::{self, Capacity, Network, NewSandbox, mebibytes, read, seconds};
use super::{E2bError, E2bResult, Reply};

/// The default sandbox timeout in seconds, for each version of the API.
const TIMEOUT_V1: u32 = 15;
const TIMEOUT_V2: u32 = 300;

type Id = Path<String>;

pub(super) fn routes() -> Router<Authenticator> {
    let create_with =
        |timeout| post(move |caller, headers, body| create(caller, headers, body, timeout));
    let builds = async || E2bError::unsupported("building templates", "Build an image.");
    Router::new()
        .route("/sandboxes", create_with(TIMEOUT_V1).get(list))
        .route("/v2/sandboxes", create_with(TIMEOUT_V2).get(list))
        .route("/sandboxes/{id}", get(show).delete(kill))
        .route("/sandboxes/{id}/connect", post(connect))
        .route("/v2/sandboxes/{id}/connect", post(connect))
        .route("/sandboxes/{id}/timeout", post(set_timeout))
        .route("/sandboxes/{id}/pause", post(pause))
        .route("/sandboxes/{id}/paused-retention", put(set_retention))
        .route("/sandboxes/{id}/network", put(set_network))
        .route("/sandboxes/{id}/metrics", get(metrics))
        .route("/sandboxes/{id}/fork", post(fork))
        .route("/sandboxes/{id}/snapshots", post(take_snapshot))
        .route("/snapshots", get(list_snapshots))
        .route("/templates/{*id}", delete(remove_snapshot).fallback(builds))
}

/// The fields of every request that acts on one sandbox.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ActionBody {
    timeout: Option<u32>,
    memory: Option<bool>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    count: Option<u32>,
    name: Option<String>,
    paused_retention_seconds: Option<u32>,
}

async fn create(caller: ApiCaller, headers: HeaderMap, body: Bytes, timeout: u32) -> Reply {
    let key = header_text(&headers, "idempotency-key").map(String::from);
    let domain = caller.domain.clone();
    let sandbox = caller.call(move |engine, e2b| {
        let request = read::<NewSandbox>(&body)?.into_request(timeout)?;
        models::connection(engine, &e2b.create(&request, key.as_deref())?, &domain)
    });
    Ok((StatusCode::CREATED, Json(sandbox.await?)))
}

async fn connect(caller: ApiCaller, Path(id): Id, body: Bytes) -> Reply {
    let domain = caller.domain.clone();
    let reply = caller.call(move |engine, e2b| {
        let options: ActionBody = read(&body)?;
        let how = ResumeOptions {
            timeout: seconds(options.timeout.unwrap_or(TIMEOUT_V2)),
            drops_memory: options.memory == Some(false),
            cpus: options.cpu_count,
            memory: options.memory_mb.map(mebibytes),
        };
        let (sandbox, was_paused) = e2b.connect(&id, &how)?;
        let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
        Ok((status, Json(models::connection(engine, &sandbox, &domain)?)))
    });
    reply.await
}

async fn fork(caller: ApiCaller, Path(id): Id, body: Bytes) -> Reply {
    let domain = caller.domain.clone();
    let forks = caller.call(move |engine, e2b| {
        let ActionBody { count, timeout, .. } = read(&body)?;
        let forks = e2b.fork(&id, count.unwrap_or(1), seconds(timeout.unwrap_or(TIMEOUT_V1)))?;
        let forks = forks.into_iter().map(|fork| match fork {
            Ok(sandbox) => Ok(json!({"sandbox": models::connection(engine, &sandbox, &domain)?})),
            Err(error) => Ok(json!({"error": E2bError::from(error).to_json()})),
        });
        forks.collect::<E2bResult<Value>>()
    });
    Ok((StatusCode::CREATED, Json(forks.await?)))
}

async fn show(caller: ApiCaller, Path(id): Id) -> E2bResult<Json<Value>> {
    let domain = caller.domain.clone();
    caller.call(move |_, e2b| Ok(Json(models::sandbox_json(&e2b.get(&id)?, &domain)))).await
}

async fn kill(caller: ApiCaller, Path(id): Id) -> E2bResult<StatusCode> {
    caller.call(move |_, e2b| done(e2b.kill(&id))).await
}

async fn set_timeout(caller: ApiCaller, Path(id): Id, body: Bytes) -> E2bResult<StatusCode> {
    let reply = caller.call(move |_, e2b| {
        let timeout = read::<ActionBody>(&body)?.timeout;
        let timeout = timeout.ok_or_else(|| E2bError::invalid("the request has no `timeout`"))?;
        done(e2b.set_timeout(&id, seconds(timeout)))
    });
    reply.await
}

async fn pause(caller: ApiCaller, Path(id): Id, body: Bytes) -> E2bResult<StatusCode> {
    let reply = caller.call(move |_, e2b| {
        match e2b.pause(&id, read::<ActionBody>(&body)?.memory != Some(false))? {
            true => Ok(StatusCode::NO_CONTENT),
            false => Err(E2bError::new(StatusCode::CONFLICT, "the sandbox is paused already")),
        }
    });
    reply.await
}

async fn set_retention(caller: ApiCaller, Path(id): Id, body: Bytes) -> E2bResult<StatusCode> {
    let reply = caller.call(move |_, e2b| {
        let retention = read::<ActionBody>(&body)?.paused_retention_seconds;
        done(e2b.set_retention(&id, retention.map(seconds)))
    });
    reply.await
}

async fn set_network(caller: ApiCaller, Path(id): Id, body: Bytes) -> E2bResult<StatusCode> {
    let reply = caller.call(move |_, e2b| {
        let (egress, headers) = read::<Network>(&body)?.into_egress()?;
        done(e2b.set_egress(&id, egress, &headers))
    });
    reply.await
}

#[derive(Deserialize)]
struct Period {
    start: Option<i64>,
    end: Option<i64>,
}

async fn metrics(caller: ApiCaller, Path(id): Id, period: Query<Period>) -> E2bResult<Json<Value>> {
    let period = period.start.unwrap_or(0)..=period.end.unwrap_or(i64::MAX);
    let reply = caller.call(move |_, e2b| {
        let sandbox = e2b.get(&id)?;
        let samples = match e2b.open(&sandbox).samples() {
            // A stopped sandbox has no samples, since its keeper held them.
            Err(fault) if fault.kind == OpErrorKind::Gone => Vec::new(),
            other => other?,
        };
        let capacity = Capacity::of(&sandbox);
        let samples = samples.iter().filter(|sample| period.contains(&sample.time.as_second()));
        Ok(Json(samples.map(|sample| capacity.metric(sample)).collect()))
    });
    reply.await
}

/// The query of a list of sandboxes or of snapshots.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListQuery {
    metadata: Option<String>,
    state: Option<String>,
    order: Option<String>,
    started_after: Option<Timestamp>,
    template: Option<String>,
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
    limit: Option<usize>,
    next_token: Option<String>,
}

impl ListQuery {
    fn paging(&self) -> Paging {
        Paging { limit: self.limit, cursor: self.next_token.clone() }
    }

    fn filter(self) -> E2bResult<E2bFilter> {
        let states: Vec<_> = self.state.iter().flat_map(|list| list.split(',')).collect();
        if let Some(other) = states.iter().find(|state| !["running", "paused"].contains(state)) {
            return Err(E2bError::invalid(format_args!("a sandbox cannot be {other:?}")));
        }
        let (running, paused) = (states.contains(&"running"), states.contains(&"paused"));
        Ok(E2bFilter {
            metadata: read_metadata(self.metadata.as_deref().unwrap_or_default()),
            is_running: (running != paused).then_some(running),
            since: self.started_after,
            template: self.template,
            is_oldest_first: self.order.as_deref() == Some("asc"),
        })
    }
}

/// Decodes twice: the SDKs percent-encode each key and value, and then form-encode the pairs.
fn read_metadata(form: &str) -> BTreeMap<String, String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = url::form_urlencoded::parse(form.as_bytes());
    pairs.map(|(key, value)| (decode(&key), decode(&value))).collect()
}

async fn list(caller: ApiCaller, Query(query): Query<ListQuery>) -> E2bResult<Response> {
    let (domain, paging) = (caller.domain.clone(), query.paging());
    let reply = caller.call(move |_, e2b| {
        let page = e2b.list(&query.filter()?, &paging)?;
        Ok(paged(page, |sandbox| models::sandbox_json(sandbox, &domain)))
    });
    reply.await
}

async fn take_snapshot(caller: ApiCaller, Path(id): Id, body: Bytes) -> Reply {
    let snapshot = caller.call(move |_, e2b| {
        Ok(e2b.take_snapshot(&id, read::<ActionBody>(&body)?.name.as_deref())?)
    });
    Ok((StatusCode::CREATED, Json(snapshot_json(&snapshot.await?))))
}

async fn list_snapshots(caller: ApiCaller, Query(query): Query<ListQuery>) -> E2bResult<Response> {
    let reply = caller.call(move |_, e2b| {
        let (sandbox, name) = (query.sandbox.as_deref(), query.name.as_deref());
        Ok(paged(e2b.snapshots(sandbox, name, &query.paging())?, snapshot_json))
    });
    reply.await
}

async fn remove_snapshot(caller: ApiCaller, Path(id): Id) -> E2bResult<StatusCode> {
    caller.call(move |_, e2b| done(e2b.remove_snapshot(&id))).await
}

fn snapshot_json(snapshot: &E2bSnapshot) -> Value {
    json!({"snapshotID": snapshot.id(), "names": snapshot.name.as_slice()})
}

fn paged<T>(page: Page<T>, describe: impl Fn(&T) -> Value) -> Response {
    let next = page.next.map(|token| [("x-next-token", token)]);
    (next, Json(Value::from_iter(page.items.iter().map(describe)))).into_response()
}

pub(super) fn done(result: stowbox_engine::Result<()>) -> E2bResult<StatusCode> {
    Ok(result.map(|()| StatusCode::NO_CONTENT)?)
}
