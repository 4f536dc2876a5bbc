//! The daemon's plain routes: its health, and the content of files, which is always streamed.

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
use stowbox_engine::living::{FileInfo, Files};
use stowbox_engine::{Attempt, Engine};

use super::access::{Inside, Signed, Visitor, header_text};
use super::filesystem::last_name;
use super::{Answer, Refusal, blocking};
use crate::transfer::{Form, Upload, attachment, stream};

pub(super) const BYTES: &str = "application/octet-stream";

type Tags = BTreeMap<String, String>;

pub(super) fn routes() -> Router<Engine> {
    Router::new().route("/health", get(health)).route("/files", get(download).post(upload))
}

#[derive(Deserialize)]
struct Place {
    path: Option<String>,
    username: Option<String>,
    signature: Option<String>,
    signature_expiration: Option<i64>,
}

impl Place {
    fn enter(&self, mut visitor: Visitor, operation: &str) -> Answer<Inside> {
        visitor.user = self.username.clone();
        let Some(signature) = &self.signature else { return visitor.enter() };
        let (path, expiration) = (self.path.as_deref().unwrap_or(""), self.signature_expiration);
        visitor.enter_signed(&Signed { path, operation, signature, expiration })
    }
}

async fn health(visitor: Visitor) -> Answer<StatusCode> {
    blocking(|| visitor.enter().map(|_| StatusCode::NO_CONTENT)).await
}

async fn download(visitor: Visitor, Query(place): Query<Place>) -> Answer<Response> {
    let headers = attachment(last_name(place.path.as_deref().unwrap_or_default()), BYTES);
    let mut pieces = blocking(move || {
        let files = place.enter(visitor, "read")?.files()?;
        Ok(files.read(place.path.ok_or_else(needs_path)?)?)
    })
    .await?;
    let body = stream(move |out| {
        pieces.try_for_each(|piece| out.write_all(&piece?).cannot("send the file"))
    });
    Ok((headers, body.await?).into_response())
}

async fn upload(
    visitor: Visitor,
    Query(place): Query<Place>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Json<Value>> {
    let (upload, tags) = (Upload::new(body), tags_in(&headers));
    let written = blocking(move || {
        let mut files = place.enter(visitor, "write")?.files()?;
        let kind = header_text(&headers, "content-type").unwrap_or_default();
        if kind.starts_with("multipart/form-data") {
            return write_form(files, place.path, &tags, Form::new(upload, kind)?);
        }
        let path = place.path.ok_or_else(needs_path)?;
        Ok(vec![match header_text(&headers, "content-encoding") {
            None | Some("identity") => files.write(path, tags, upload.reader())?,
            Some("gzip") => files.write(path, tags, MultiGzDecoder::new(upload.reader()))?,
            Some(other) => return Err(Refusal::invalid(format_args!("cannot decode {other}"))),
        }])
    });
    let describe = |FileInfo { path, tags, .. }| json!({"name": last_name(&path), "type": "file", "path": path, "metadata": tags});
    Ok(Json(written.await?.into_iter().map(describe).collect()))
}

/// A `path` wins over the file's own name: a signed URL is good for that one alone.
fn write_form(
    mut files: Files,
    path: Option<String>,
    tags: &Tags,
    mut form: Form,
) -> Answer<Vec<FileInfo>> {
    let mut written = Vec::new();
    while let Some((name, content)) = form.next_file()? {
        if path.is_some() && !written.is_empty() {
            return Err(Refusal::invalid("with a `path`, an upload has only one file"));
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

fn needs_path() -> Refusal {
    Refusal::invalid("the request names no path")
}
