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
use stowbox_engine::leases::{LeaseFilter, Resumption, Snapshot};
use stowbox_engine::living::FaultKind;
use stowbox_engine::{Engine, Page, Paging};

use super::access::{Customer, header_text};
use super::models::{self, Capacity, Network, NewSandbox, mebibytes, read, seconds};
use super::{Answer, Refusal};

/// The seconds that a sandbox gets unless the request says otherwise, in each version of the API.
const TIMEOUT_V1: u32 = 15;
const TIMEOUT_V2: u32 = 300;

type Id = Path<String>;
type Reply = Answer<(StatusCode, Json<Value>)>;

pub(super) fn routes() -> Router<Engine> {
    let create_with = |timeout| post(move |who, headers, body| create(who, headers, body, timeout));
    let builds = async || Refusal::unsupported("building templates", "Build an image.");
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
struct Options {
    timeout: Option<u32>,
    memory: Option<bool>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    count: Option<u32>,
    name: Option<String>,
    paused_retention_seconds: Option<u32>,
}

async fn create(customer: Customer, headers: HeaderMap, body: Bytes, timeout: u32) -> Reply {
    let key = header_text(&headers, "idempotency-key").map(String::from);
    let domain = customer.domain.clone();
    let sandbox = customer.call(move |engine, leases| {
        let request = read::<NewSandbox>(&body)?.into_request(timeout)?;
        models::connection(engine, &leases.create(&request, key.as_deref())?, &domain)
    });
    Ok((StatusCode::CREATED, Json(sandbox.await?)))
}

async fn connect(customer: Customer, Path(id): Id, body: Bytes) -> Reply {
    let domain = customer.domain.clone();
    let reply = customer.call(move |engine, leases| {
        let options: Options = read(&body)?;
        let how = Resumption {
            timeout: seconds(options.timeout.unwrap_or(TIMEOUT_V2)),
            drops_memory: options.memory == Some(false),
            cpus: options.cpu_count,
            memory: options.memory_mb.map(mebibytes),
        };
        let (lease, was_paused) = leases.connect(&id, &how)?;
        let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
        Ok((status, Json(models::connection(engine, &lease, &domain)?)))
    });
    reply.await
}

async fn fork(customer: Customer, Path(id): Id, body: Bytes) -> Reply {
    let domain = customer.domain.clone();
    let forks = customer.call(move |engine, leases| {
        let Options { count, timeout, .. } = read(&body)?;
        let forks = leases.fork(&id, count.unwrap_or(1), seconds(timeout.unwrap_or(TIMEOUT_V1)))?;
        let forks = forks.into_iter().map(|fork| match fork {
            Ok(lease) => Ok(json!({"sandbox": models::connection(engine, &lease, &domain)?})),
            Err(error) => Ok(json!({"error": Refusal::from(error).to_json()})),
        });
        forks.collect::<Answer<Value>>()
    });
    Ok((StatusCode::CREATED, Json(forks.await?)))
}

async fn show(customer: Customer, Path(id): Id) -> Answer<Json<Value>> {
    let domain = customer.domain.clone();
    customer.call(move |_, leases| Ok(Json(models::described(&leases.get(&id)?, &domain)))).await
}

async fn kill(customer: Customer, Path(id): Id) -> Answer<StatusCode> {
    customer.call(move |_, leases| done(leases.kill(&id))).await
}

async fn set_timeout(customer: Customer, Path(id): Id, body: Bytes) -> Answer<StatusCode> {
    let reply = customer.call(move |_, leases| {
        let timeout = read::<Options>(&body)?.timeout;
        let timeout = timeout.ok_or_else(|| Refusal::invalid("the request has no `timeout`"))?;
        done(leases.set_timeout(&id, seconds(timeout)))
    });
    reply.await
}

async fn pause(customer: Customer, Path(id): Id, body: Bytes) -> Answer<StatusCode> {
    let reply = customer.call(move |_, leases| {
        match leases.pause(&id, read::<Options>(&body)?.memory != Some(false))? {
            true => Ok(StatusCode::NO_CONTENT),
            false => Err(Refusal::new(StatusCode::CONFLICT, "the sandbox is paused already")),
        }
    });
    reply.await
}

async fn set_retention(customer: Customer, Path(id): Id, body: Bytes) -> Answer<StatusCode> {
    let reply = customer.call(move |_, leases| {
        let retention = read::<Options>(&body)?.paused_retention_seconds;
        done(leases.set_retention(&id, retention.map(seconds)))
    });
    reply.await
}

async fn set_network(customer: Customer, Path(id): Id, body: Bytes) -> Answer<StatusCode> {
    let reply = customer.call(move |_, leases| {
        let (egress, headers) = read::<Network>(&body)?.into_egress()?;
        done(leases.set_egress(&id, egress, &headers))
    });
    reply.await
}

#[derive(Deserialize)]
struct Period {
    start: Option<i64>,
    end: Option<i64>,
}

async fn metrics(customer: Customer, Path(id): Id, period: Query<Period>) -> Answer<Json<Value>> {
    let period = period.start.unwrap_or(0)..=period.end.unwrap_or(i64::MAX);
    let reply = customer.call(move |_, leases| {
        let lease = leases.get(&id)?;
        let samples = match leases.living(&lease).samples() {
            // They went with its processes.
            Err(fault) if fault.kind == FaultKind::Gone => Vec::new(),
            other => other?,
        };
        let capacity = Capacity::of(&lease);
        let samples = samples.iter().filter(|sample| period.contains(&sample.time.as_second()));
        Ok(Json(samples.map(|sample| capacity.metric(sample)).collect()))
    });
    reply.await
}

/// The query of a list of sandboxes or of snapshots.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selection {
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

impl Selection {
    fn paging(&self) -> Paging {
        Paging { limit: self.limit, cursor: self.next_token.clone() }
    }

    fn filter(self) -> Answer<LeaseFilter> {
        let states: Vec<_> = self.state.iter().flat_map(|list| list.split(',')).collect();
        if let Some(other) = states.iter().find(|state| !["running", "paused"].contains(state)) {
            return Err(Refusal::invalid(format_args!("a sandbox cannot be {other:?}")));
        }
        let (running, paused) = (states.contains(&"running"), states.contains(&"paused"));
        Ok(LeaseFilter {
            metadata: read_metadata(self.metadata.as_deref().unwrap_or_default()),
            is_running: (running != paused).then_some(running),
            since: self.started_after,
            template: self.template,
            is_oldest_first: self.order.as_deref() == Some("asc"),
        })
    }
}

/// The SDKs encode each key and value, and then write them as a form.
fn read_metadata(form: &str) -> BTreeMap<String, String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = url::form_urlencoded::parse(form.as_bytes());
    pairs.map(|(key, value)| (decode(&key), decode(&value))).collect()
}

async fn list(customer: Customer, Query(selection): Query<Selection>) -> Answer<Response> {
    let (domain, paging) = (customer.domain.clone(), selection.paging());
    let reply = customer.call(move |_, leases| {
        let page = leases.list(&selection.filter()?, &paging)?;
        Ok(paged(page, |lease| models::described(lease, &domain)))
    });
    reply.await
}

async fn take_snapshot(customer: Customer, Path(id): Id, body: Bytes) -> Reply {
    let snapshot = customer.call(move |_, leases| {
        Ok(leases.take_snapshot(&id, read::<Options>(&body)?.name.as_deref())?)
    });
    Ok((StatusCode::CREATED, Json(snapshot_json(&snapshot.await?))))
}

async fn list_snapshots(customer: Customer, Query(wanted): Query<Selection>) -> Answer<Response> {
    let reply = customer.call(move |_, leases| {
        let (sandbox, name) = (wanted.sandbox.as_deref(), wanted.name.as_deref());
        Ok(paged(leases.snapshots(sandbox, name, &wanted.paging())?, snapshot_json))
    });
    reply.await
}

async fn remove_snapshot(customer: Customer, Path(id): Id) -> Answer<StatusCode> {
    customer.call(move |_, leases| done(leases.remove_snapshot(&id))).await
}

fn snapshot_json(snapshot: &Snapshot) -> Value {
    json!({"snapshotID": snapshot.id(), "names": snapshot.name.as_slice()})
}

fn paged<T>(page: Page<T>, describe: impl Fn(&T) -> Value) -> Response {
    let next = page.next.map(|token| [("x-next-token", token)]);
    (next, Json(Value::from_iter(page.items.iter().map(describe)))).into_response()
}

pub(super) fn done(result: stowbox_engine::Result<()>) -> Answer<StatusCode> {
    Ok(result.map(|()| StatusCode::NO_CONTENT)?)
}
