//! Volumes, and the files in them.

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, RequestPartsExt, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use stowbox_engine::Engine;
use stowbox_engine::e2b::{Volume, VolumeFiles};
use stowbox_engine::server::Authenticator;
use stowbox_engine::workspaces::{Entry, EntryKind};

use super::access::{ApiCaller, TicketScope};
use super::address::header_text;
use super::filesystem::file_name_of;
use super::models::read;
use super::sandboxes::done;
use super::transfers::BYTES;
use super::{E2bError, E2bResult, Reply, blocking};
use crate::revocation::Grant;
use crate::transfer::{Upload, attachment, stream};

/// The user and the group that a sandbox sees on every file.
const OWNER: u32 = 1000;

pub(super) fn routes() -> Router<Authenticator> {
    Router::new()
        .route("/volumes", get(list).post(create))
        .route("/volumes/{id}", get(show).delete(remove))
        .route("/volumecontent/{id}/file", get(read_file).put(write_file))
        .route("/volumecontent/{id}/dir", get(list_folder).post(make_folder))
        .route("/volumecontent/{id}/path", get(describe).patch(change).delete(remove_path))
}

#[derive(Deserialize)]
struct NewVolume {
    name: String,
}

async fn create(caller: ApiCaller, body: Bytes) -> Reply {
    let volume = caller.call(move |engine, e2b| {
        with_token(engine, &e2b.create_volume(&read::<NewVolume>(&body)?.name)?)
    });
    Ok((StatusCode::CREATED, volume.await?))
}

async fn show(caller: ApiCaller, Path(id): Path<String>) -> E2bResult<Json<Value>> {
    caller.call(move |engine, e2b| with_token(engine, &e2b.volume(&id)?)).await
}

async fn list(caller: ApiCaller) -> E2bResult<Json<Value>> {
    caller.call(|_, e2b| Ok(Json(e2b.volumes()?.iter().map(volume_json).collect()))).await
}

async fn remove(caller: ApiCaller, Path(id): Path<String>) -> E2bResult<StatusCode> {
    caller.call(move |_, e2b| done(e2b.remove_volume(&id))).await
}

fn volume_json(volume: &Volume) -> Value {
    json!({"volumeID": volume.id, "name": volume.name})
}

fn with_token(engine: &Engine, volume: &Volume) -> E2bResult<Json<Value>> {
    let mut answer = volume_json(volume);
    answer["token"] = TicketScope::Volume.ticket(engine, volume.id.as_str())?.into();
    Ok(Json(answer))
}

#[derive(Deserialize)]
struct VolumeQuery {
    path: String,
    depth: Option<u32>,
    force: Option<bool>,
}

#[derive(Deserialize)]
struct Attributes {
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
}

impl Attributes {
    /// Runs `work`, applies these attributes to `path`, and returns its entry.
    fn set_after(
        &self,
        files: &VolumeFiles,
        path: &str,
        work: impl FnOnce() -> stowbox_engine::Result<()>,
    ) -> E2bResult<Json<Value>> {
        if [self.uid, self.gid].iter().flatten().any(|id| *id != OWNER) {
            return Err(E2bError::unsupported("other owners in a volume", "All is user 1000's."));
        }
        work()?;
        self.mode.map(|mode| files.set_mode(path, mode)).transpose()?;
        Ok(Json(entry_json(&files.describe(path)?)))
    }
}

/// A request for a path in a volume, whose ticket has been checked.
struct VolumeRequest(VolumeFiles, VolumeQuery);

impl FromRequestParts<Authenticator> for VolumeRequest {
    type Rejection = E2bError;

    async fn from_request_parts(parts: &mut Parts, auth: &Authenticator) -> E2bResult<Self> {
        let Path::<String>(id) = parts.extract().await.map_err(E2bError::invalid)?;
        let Query(query) = parts.extract().await.map_err(E2bError::invalid)?;
        let ticket = header_text(&parts.headers, "authorization").unwrap_or_default();
        let (auth, ticket) = (auth.clone(), ticket.trim_start_matches("Bearer ").to_owned());
        let grant = Grant::of(&parts.extensions)?;
        let open = move || {
            TicketScope::Volume.redeem(&auth, &grant, &id, &ticket)?.e2b()?.volume_files(&id)
        };
        blocking(move || Ok(Self(open()?, query))).await
    }
}

async fn read_file(VolumeRequest(files, query): VolumeRequest) -> E2bResult<Response> {
    let headers = attachment(file_name_of(&query.path), BYTES);
    let body = stream(move |out| files.read(&query.path, out));
    Ok((headers, body.await?).into_response())
}

async fn write_file(
    VolumeRequest(files, query): VolumeRequest,
    new: Query<Attributes>,
    body: Body,
) -> Reply {
    let (VolumeQuery { path, force, .. }, upload) = (query, Upload::new(body));
    let entry = blocking(move || {
        new.set_after(&files, &path, || files.write(&path, force != Some(false), upload.reader()))
    });
    Ok((StatusCode::CREATED, entry.await?))
}

async fn list_folder(VolumeRequest(files, query): VolumeRequest) -> E2bResult<Json<Value>> {
    let entries = blocking(move || Ok(files.list(&query.path, query.depth.unwrap_or(1))?));
    Ok(Json(entries.await?.iter().map(entry_json).collect()))
}

async fn make_folder(VolumeRequest(files, query): VolumeRequest, new: Query<Attributes>) -> Reply {
    let VolumeQuery { path, force, .. } = query;
    let make =
        move || new.set_after(&files, &path, || files.make_folder(&path, force == Some(true)));
    Ok((StatusCode::CREATED, blocking(make).await?))
}

async fn describe(VolumeRequest(files, query): VolumeRequest) -> E2bResult<Json<Value>> {
    blocking(move || Ok(Json(entry_json(&files.describe(&query.path)?)))).await
}

async fn change(VolumeRequest(files, query): VolumeRequest, body: Bytes) -> E2bResult<Json<Value>> {
    blocking(move || read::<Attributes>(&body)?.set_after(&files, &query.path, || Ok(()))).await
}

async fn remove_path(VolumeRequest(files, query): VolumeRequest) -> E2bResult<StatusCode> {
    blocking(move || done(files.remove(&query.path))).await
}

fn entry_json(entry: &Entry) -> Value {
    let path = entry.name.to_string_lossy();
    let kind = match entry.kind {
        EntryKind::File => "file",
        EntryKind::Directory => "directory",
        EntryKind::Symlink => "symlink",
        EntryKind::Fifo | EntryKind::Socket | EntryKind::Device => "unknown",
    };
    let mut described = json!({
        "name": file_name_of(&path),
        "type": kind,
        "path": path,
        "size": entry.size,
        "mode": entry.mode,
        "uid": OWNER,
        "gid": OWNER,
        "atime": entry.modified,
        "mtime": entry.modified,
        "ctime": entry.modified,
    });
    if let Some(target) = &entry.target {
        described["target"] = target.to_string_lossy().into();
    }
    described
}
