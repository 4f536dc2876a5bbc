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
use stowbox_engine::leases::{Volume, VolumeFiles};
use stowbox_engine::workspaces::{Entry, EntryKind};

use super::access::{Customer, Door, header_text};
use super::filesystem::last_name;
use super::models::read;
use super::sandboxes::done;
use super::transfers::BYTES;
use super::{Answer, Refusal, blocking};
use crate::revocation::Grant;
use crate::transfer::{Upload, attachment, stream};

/// The user and the group that a sandbox sees on every file.
const OWNER: u32 = 1000;

type Created = Answer<(StatusCode, Json<Value>)>;

pub(super) fn routes() -> Router<Engine> {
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

async fn create(customer: Customer, body: Bytes) -> Created {
    let volume = customer.call(move |engine, leases| {
        with_token(engine, &leases.create_volume(&read::<NewVolume>(&body)?.name)?)
    });
    Ok((StatusCode::CREATED, volume.await?))
}

async fn show(customer: Customer, Path(id): Path<String>) -> Answer<Json<Value>> {
    customer.call(move |engine, leases| with_token(engine, &leases.volume(&id)?)).await
}

async fn list(customer: Customer) -> Answer<Json<Value>> {
    customer.call(|_, leases| Ok(Json(leases.volumes()?.iter().map(volume_json).collect()))).await
}

async fn remove(customer: Customer, Path(id): Path<String>) -> Answer<StatusCode> {
    customer.call(move |_, leases| done(leases.remove_volume(&id))).await
}

fn volume_json(volume: &Volume) -> Value {
    json!({"volumeID": volume.id, "name": volume.name})
}

fn with_token(engine: &Engine, volume: &Volume) -> Answer<Json<Value>> {
    let mut answer = volume_json(volume);
    answer["token"] = Door::Volume.ticket(engine, volume.id.as_str())?.into();
    Ok(Json(answer))
}

#[derive(Deserialize)]
struct Wanted {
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
    /// Does `work`, sets these on what is then at `path`, and describes that.
    fn set_after(
        &self,
        files: &VolumeFiles,
        path: &str,
        work: impl FnOnce() -> stowbox_engine::Result<()>,
    ) -> Answer<Json<Value>> {
        if [self.uid, self.gid].iter().flatten().any(|id| *id != OWNER) {
            return Err(Refusal::unsupported("other owners in a volume", "All is user 1000's."));
        }
        work()?;
        self.mode.map(|mode| files.set_mode(path, mode)).transpose()?;
        Ok(Json(entry_json(&files.describe(path)?)))
    }
}

/// A request for a path in a volume, whose ticket has been checked.
struct Opened(VolumeFiles, Wanted);

impl FromRequestParts<Engine> for Opened {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, engine: &Engine) -> Answer<Self> {
        let Path::<String>(id) = parts.extract().await.map_err(Refusal::invalid)?;
        let Query(wanted) = parts.extract().await.map_err(Refusal::invalid)?;
        let ticket = header_text(&parts.headers, "authorization").unwrap_or_default();
        let (engine, ticket) = (engine.clone(), ticket.trim_start_matches("Bearer ").to_owned());
        let grant = Grant::of(&parts.extensions)?;
        let open =
            move || Door::Volume.open(&engine, &grant, &id, &ticket)?.leases()?.volume_files(&id);
        blocking(move || Ok(Self(open()?, wanted))).await
    }
}

async fn read_file(Opened(files, wanted): Opened) -> Answer<Response> {
    let headers = attachment(last_name(&wanted.path), BYTES);
    let body = stream(move |out| files.read(&wanted.path, out));
    Ok((headers, body.await?).into_response())
}

async fn write_file(Opened(files, wanted): Opened, new: Query<Attributes>, body: Body) -> Created {
    let (Wanted { path, force, .. }, upload) = (wanted, Upload::new(body));
    let entry = blocking(move || {
        new.set_after(&files, &path, || files.write(&path, force != Some(false), upload.reader()))
    });
    Ok((StatusCode::CREATED, entry.await?))
}

async fn list_folder(Opened(files, wanted): Opened) -> Answer<Json<Value>> {
    let entries = blocking(move || Ok(files.list(&wanted.path, wanted.depth.unwrap_or(1))?));
    Ok(Json(entries.await?.iter().map(entry_json).collect()))
}

async fn make_folder(Opened(files, wanted): Opened, new: Query<Attributes>) -> Created {
    let Wanted { path, force, .. } = wanted;
    let make =
        move || new.set_after(&files, &path, || files.make_folder(&path, force == Some(true)));
    Ok((StatusCode::CREATED, blocking(make).await?))
}

async fn describe(Opened(files, wanted): Opened) -> Answer<Json<Value>> {
    blocking(move || Ok(Json(entry_json(&files.describe(&wanted.path)?)))).await
}

async fn change(Opened(files, wanted): Opened, body: Bytes) -> Answer<Json<Value>> {
    blocking(move || read::<Attributes>(&body)?.set_after(&files, &wanted.path, || Ok(()))).await
}

async fn remove_path(Opened(files, wanted): Opened) -> Answer<StatusCode> {
    blocking(move || done(files.remove(&wanted.path))).await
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
        "name": last_name(&path),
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
