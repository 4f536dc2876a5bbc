//! Files API routes that list folders and download files and archives.

use axum::http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, ETAG};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stowbox_engine::workspaces::{Condition, Entry, EntryKind, WorkspacePath};
use stowbox_engine::{Cannot, Error, Page, Paging};
use utoipa::{IntoParams, ToSchema};

use super::conditions::{self, RequestedRange};
use super::{ContainerParam, FileTarget};
use crate::api::warnings::WithWarnings;
use crate::api::workspaces::{Binary, CheckpointQuery};
use crate::caller::Caller;
use crate::extract::{Json, Query};
use crate::problem::Problem;
use crate::transfer::{attachment, stream};

/// One level of a folder.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct FileList {
    /// The folder, as the sandbox sees it.
    path: String,
    /// The folder's entries, sorted by name.
    files: Vec<FileEntry>,
    /// The `cursor` of the next page, if there is one.
    next: Option<String>,
}

/// One entry of a folder.
#[derive(Serialize, Deserialize, ToSchema)]
struct FileEntry {
    /// The last component of its path.
    name: String,
    r#type: FileType,
    /// The length of a regular file, and 0 for anything else.
    size: u64,
    kind: EntryKind,
    /// The permission bits.
    mode: u32,
    #[schema(value_type = String, format = DateTime)]
    modified: Timestamp,
    /// The text of a link.
    target: Option<String>,
}

/// Whether an entry is a directory. `kind` gives the exact type.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FileType {
    File,
    Directory,
}

impl From<Entry> for FileEntry {
    fn from(Entry { name, kind, size, mode, modified, target }: Entry) -> Self {
        Self {
            name: name.display().to_string(),
            r#type: if kind == EntryKind::Directory { FileType::Directory } else { FileType::File },
            target: target.map(|target| target.display().to_string()),
            size,
            kind,
            mode,
            modified,
        }
    }
}

impl FileList {
    /// Converts the response back to the engine's entries, for the client.
    pub(crate) fn into_entries(self) -> Vec<Entry> {
        let entry = |FileEntry { name, kind, size, mode, modified, target, .. }| Entry {
            name: name.into(),
            target: target.map(Into::into),
            kind,
            size,
            mode,
            modified,
        };
        self.files.into_iter().map(entry).collect()
    }
}

/// List a folder
///
/// Without `limit` or `cursor`, the list is whole.
#[utoipa::path(get, path = "/containers/{id}/files", tag = "files", params(ContainerParam, FileTarget, CheckpointQuery, Paging),
    responses((status = OK, description = "The folder's entries", body = FileList)))]
pub(super) async fn list_files(
    caller: Caller,
    target: FileTarget,
    Query(CheckpointQuery { at }): Query<CheckpointQuery>,
    Query(paging): Query<Paging>,
) -> WithWarnings<Json<FileList>> {
    caller
        .on_workspaces(move |engine, workspaces| {
            let (reference, path) = (target.reference(engine, at)?, target.folder()?);
            let all = workspaces
                .list_files(&reference, &path)?
                .into_iter()
                .map(FileEntry::from)
                .collect();
            let Page { items, next } = match paging.is_asked_for() {
                true => paging.of(all, |entry: &FileEntry| entry.name.clone())?,
                false => Page { items: all, next: None },
            };
            Ok(Json(FileList { path: path.to_string(), files: items, next }))
        })
        .await
}

/// Download a file
#[utoipa::path(get, path = "/containers/{id}/files/download", tag = "files",
    params(
        ContainerParam, CheckpointQuery,
        ("path" = String, Query, description = "A path as the sandbox sees it, or one relative to `/workspace`"),
        ("Range" = Option<String>, Header, nullable = false, description = "One range, such as `bytes=0-99`"),
        ("If-Range" = Option<String>, Header, nullable = false, description = "Send it all unless it has this tag"),
        ("If-Match" = Option<String>, Header, nullable = false, description = "The tag that it must have"),
        ("If-None-Match" = Option<String>, Header, nullable = false, description = "The tag of a copy that you have"),
    ),
    responses(
        (status = OK, description = "Its bytes", body = Binary, content_type = "application/octet-stream",
            headers(("ETag" = String))),
        (status = PARTIAL_CONTENT, description = "The range", body = Binary, content_type = "application/octet-stream"),
        (status = NOT_MODIFIED, description = "It has not changed"),
    ))]
pub(super) async fn download_file(
    caller: Caller,
    target: FileTarget,
    Query(CheckpointQuery { at }): Query<CheckpointQuery>,
    headers: HeaderMap,
) -> WithWarnings<Response> {
    let (warnings, (path, file)) = caller
        .on_workspaces(move |engine, workspaces| {
            let (reference, path) = (target.reference(engine, at)?, target.file()?);
            workspaces.open_file(&reference, &path).map(|file| (path, file))
        })
        .await?;

    let Condition { one_of, none_of } = conditions::condition(&headers);
    Condition { one_of, ..Condition::default() }.check(&path, Some(&file.etag))?;
    let validators = [(ETAG, file.etag.clone()), (ACCEPT_RANGES, "bytes".into())];
    if Condition::names(&none_of, &file.etag) {
        return Ok((warnings, (StatusCode::NOT_MODIFIED, validators).into_response()));
    }
    let size = file.size;
    let (status, range, content_range) =
        match conditions::requested_range(&headers, size, &file.etag) {
            RequestedRange::Whole => (StatusCode::OK, 0..size, None),
            RequestedRange::Part(range) => {
                let content_range = format!("bytes {}-{}/{size}", range.start, range.end - 1);
                (StatusCode::PARTIAL_CONTENT, range, Some([(CONTENT_RANGE, content_range)]))
            }
            RequestedRange::PastTheEnd => {
                let error = Error::invalid(format_args!(
                    "the range is past the end of {path}, which has {size} bytes"
                ));
                let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, error);
                return Ok((
                    warnings,
                    ([(CONTENT_RANGE, format!("bytes */{size}"))], problem).into_response(),
                ));
            }
        };
    let length = [(CONTENT_LENGTH, range.end - range.start)];
    let body = stream(move |out| file.write_range(range, out)).await?;
    let kind = attachment(&file_name_of(&path), "application/octet-stream");
    Ok((warnings, (status, kind, validators, length, content_range, body).into_response()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ArchiveQuery {
    /// The default is `tar.gz`.
    #[param(inline)]
    format: Option<ArchiveFormat>,
}

#[derive(Deserialize, ToSchema)]
enum ArchiveFormat {
    #[serde(rename = "tar.gz")]
    Gzip,
    #[serde(rename = "tar")]
    Tar,
}

/// Download a folder as an archive
#[utoipa::path(get, path = "/containers/{id}/files/archive", tag = "files", params(ContainerParam, FileTarget, CheckpointQuery, ArchiveQuery),
    responses((status = OK, description = "An archive whose one top folder has the folder's name",
        content((Binary = "application/gzip"), (Binary = "application/x-tar")))))]
pub(super) async fn download_folder(
    caller: Caller,
    target: FileTarget,
    Query(CheckpointQuery { at }): Query<CheckpointQuery>,
    Query(ArchiveQuery { format }): Query<ArchiveQuery>,
) -> WithWarnings<Response> {
    let (warnings, (name, archive)) = caller
        .on_workspaces(move |engine, workspaces| {
            let (reference, path) = (target.reference(engine, at)?, target.folder()?);
            Ok((file_name_of(&path), workspaces.archive(&reference, &path)?))
        })
        .await?;
    let response = match format {
        Some(ArchiveFormat::Tar) => {
            let body = stream(move |out| archive.write_to(out)).await?;
            (attachment(&format!("{name}.tar"), "application/x-tar"), body)
        }
        Some(ArchiveFormat::Gzip) | None => {
            let body = stream(move |out| {
                let mut packer = GzEncoder::new(out, Compression::fast());
                archive.write_to(&mut packer)?;
                packer.try_finish().cannot("send the archive")
            });
            (attachment(&format!("{name}.tar.gz"), "application/gzip"), body.await?)
        }
    };
    Ok((warnings, response.into_response()))
}

fn file_name_of(path: &WorkspacePath) -> String {
    path.as_ref().file_name().unwrap_or_default().display().to_string()
}
