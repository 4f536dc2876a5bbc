//! The daemon's plain HTTP routes: health, and streamed uploads and downloads.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde_json::{Value, json};
use stowbox_engine::Cannot;
use stowbox_engine::sandbox::{FileInfo, Files};
use stowbox_engine::server::Authenticator;

use super::access::{DaemonCaller, DaemonSession, SignedUrl};
use super::address::header_text;
use super::filesystem::file_name_of;
use super::{E2bError, E2bResult, blocking};
use crate::transfer::{Form, Upload, attachment, stream};

pub(super) const BYTES: &str = "application/octet-stream";

type Tags = BTreeMap<String, String>;

pub(super) fn routes() -> Router<Authenticator> {
    Router::new().route("/health", get(health)).route("/files", get(download).post(upload))
}

#[derive(Deserialize)]
struct FileQuery {
    path: Option<String>,
    username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<i64>,
}

impl FileQuery {
    fn authorize(&self, mut caller: DaemonCaller, operation: &str) -> E2bResult<DaemonSession> {
        caller.user = self.username.clone();
        let Some(signature) = &self.signature else { return caller.authorize() };
        let (path, expiration) = (self.path.as_deref().unwrap_or(""), self.signature_expiration);
        caller.authorize_signed(&SignedUrl { path, operation, signature, expiration })
    }
}

async fn health(caller: DaemonCaller) -> E2bResult<StatusCode> {
    blocking(|| caller.authorize().map(|_| StatusCode::NO_CONTENT)).await
}

async fn download(caller: DaemonCaller, Query(query): Query<FileQuery>) -> E2bResult<Response> {
    let headers = attachment(file_name_of(query.path.as_deref().unwrap_or_default()), BYTES);
    let mut chunks = blocking(move || {
        let files = query.authorize(caller, "read")?.files()?;
        Ok(files.read(query.path.ok_or_else(needs_path)?)?)
    })
    .await?;
    let body = stream(move |out| {
        chunks.try_for_each(|chunk| out.write_all(&chunk?).cannot("send the file"))
    });
    Ok((headers, body.await?).into_response())
}

async fn upload(
    caller: DaemonCaller,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
    body: Body,
) -> E2bResult<Json<Value>> {
    let (upload, tags) = (Upload::new(body), tags_in(&headers));
    let written = blocking(move || {
        let mut files = query.authorize(caller, "write")?.files()?;
        let kind = header_text(&headers, "content-type").unwrap_or_default();
        if kind.starts_with("multipart/form-data") {
            return write_form(files, query.path, &tags, Form::new(upload, kind)?);
        }
        let path = query.path.ok_or_else(needs_path)?;
        Ok(vec![match header_text(&headers, "content-encoding") {
            None | Some("identity") => files.write(path, tags, upload.reader())?,
            Some("gzip") => files.write(path, tags, MultiGzDecoder::new(upload.reader()))?,
            Some(other) => return Err(E2bError::invalid(format_args!("cannot decode {other}"))),
        }])
    });
    let describe = |FileInfo { path, tags, .. }| json!({"name": file_name_of(&path), "type": "file", "path": path, "metadata": tags});
    Ok(Json(written.await?.into_iter().map(describe).collect()))
}

/// `path` overrides each part's file name, since a signed URL is valid only for that path.
fn write_form(
    mut files: Files,
    path: Option<String>,
    tags: &Tags,
    mut form: Form,
) -> E2bResult<Vec<FileInfo>> {
    let mut written = Vec::new();
    while let Some((name, content)) = form.next_file()? {
        if path.is_some() && !written.is_empty() {
            return Err(E2bError::invalid("with a `path`, an upload has only one file"));
        }
        written.push(files.write(path.clone().unwrap_or(name), tags.clone(), content)?);
    }
    Ok(written)
}

fn tags_in(headers: &HeaderMap) -> Tags {
    let tags = headers.iter().filter_map(|(name, value)| {
        let key = name.as_str().strip_prefix("x-metadata-")?;
        Some((key.to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
    });
    tags.collect()
}

fn needs_path() -> E2bError {
    E2bError::invalid("the request names no path")
}
