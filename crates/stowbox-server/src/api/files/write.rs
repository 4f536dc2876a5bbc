//! Files API routes that write and remove files, singly or in batches.

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, ETAG};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use stowbox_engine::projects::Encoding;
use stowbox_engine::workspaces::{Condition, Edit, StoredFile, WorkspacePath};
use stowbox_engine::{Error, Result};
use utoipa::{IntoParams, ToSchema};

use super::conditions::condition;
use super::{ContainerParam, FileTarget};
use crate::api::warnings::{Warnings, WithWarnings};
use crate::api::workspaces::Binary;
use crate::caller::Caller;
use crate::extract::{Json, Query};
use crate::problem::Problem;
use crate::transfer::{Form, Upload};

/// A file to write.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewFile {
    /// A path as the sandbox sees it. A relative one is under `/workspace`.
    path: String,
    /// The file's content.
    content: String,
    #[serde(default)]
    encoding: Encoding,
}

impl NewFile {
    fn add_to(self, edit: &mut Edit, folder: &WorkspacePath, condition: Condition) -> Result<()> {
        let path = below(folder, &self.path)?;
        edit.put(path, &*self.encoding.decode(&self.content, &self.path)?, condition)
    }
}

/// Changes that are saved as one checkpoint. Relative paths start at the query's `path`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    /// The files to write, in order.
    #[serde(default)]
    put: Vec<NewFile>,
    /// The paths to remove, before any file is written.
    #[serde(default)]
    delete: Vec<String>,
    /// Remove folders with all that they hold.
    #[serde(default)]
    recursive: bool,
}

/// The result of a batch.
#[derive(Serialize, ToSchema)]
pub(super) struct BatchResult {
    /// The files that were written.
    files: Vec<StoredFile>,
    /// The paths that were removed, or were missing.
    deleted: Vec<String>,
}

/// Write a file
///
/// With `path` in the query, the body is the file itself, whatever its type. Without, it is JSON.
#[utoipa::path(put, path = "/containers/{id}/files", tag = "files",
    params(
        ContainerParam, FileTarget,
        ("If-Match" = Option<String>, Header, nullable = false, description = "The tag that it must have"),
        ("If-None-Match" = Option<String>, Header, nullable = false, description = "`*` if it must not exist"),
    ),
    request_body(content((NewFile = "application/json"), (Binary = "application/octet-stream"))),
    responses((status = OK, description = "It is on disk and in a checkpoint", body = StoredFile,
        headers(("ETag" = String)))))]
pub(super) async fn put_file(
    caller: Caller,
    target: FileTarget,
    headers: HeaderMap,
    body: Body,
) -> WithWarnings<Response> {
    let (upload, condition) = (Upload::new(body), condition(&headers));
    let (warnings, mut stored) = caller
        .on_workspaces(move |engine, workspaces| {
            let mut edit =
                workspaces.edit(&engine.runs().workspace_of(&target.id)?, upload.length)?;
            match target.path {
                Some(_) => edit.put(target.file()?, upload.reader(), condition)?,
                None => {
                    upload.json::<NewFile>()?.add_to(&mut edit, &target.folder()?, condition)?
                }
            }
            edit.apply()
        })
        .await?;
    let file = stored.remove(0);
    Ok((warnings, ([(ETAG, file.etag.clone())], Json(file)).into_response()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct DeleteQuery {
    /// Remove a folder with all that it holds.
    #[serde(default)]
    recursive: bool,
}

/// Remove a file, a link or a folder
#[utoipa::path(delete, path = "/containers/{id}/files", tag = "files",
    params(
        ContainerParam, DeleteQuery,
        ("path" = String, Query, description = "A path as the sandbox sees it, or one relative to `/workspace`"),
        ("If-Match" = Option<String>, Header, nullable = false, description = "The tag that it must have"),
    ),
    responses((status = NO_CONTENT, description = "It is gone, or was missing")))]
pub(super) async fn delete_file(
    caller: Caller,
    target: FileTarget,
    Query(DeleteQuery { recursive }): Query<DeleteQuery>,
    headers: HeaderMap,
) -> Result<(StatusCode, Warnings, ()), Problem> {
    let (warnings, _) = caller
        .on_workspaces(move |engine, workspaces| {
            let mut edit = workspaces.edit(&engine.runs().workspace_of(&target.id)?, None)?;
            edit.remove(target.file()?, recursive, condition(&headers))?;
            edit.apply()
        })
        .await?;
    Ok((StatusCode::NO_CONTENT, warnings, ()))
}

/// Write and remove several files
///
/// In a form, each part's file name, or else its name, is its path below `path`.
#[utoipa::path(post, path = "/containers/{id}/files/batch", tag = "files", params(ContainerParam, FileTarget),
    request_body(content((Batch = "application/json"), (Object = "multipart/form-data"))),
    responses((status = OK, description = "All of it is on disk and in a checkpoint", body = BatchResult)))]
pub(super) async fn change_files(
    caller: Caller,
    target: FileTarget,
    headers: HeaderMap,
    body: Body,
) -> WithWarnings<Json<BatchResult>> {
    let upload = Upload::new(body);
    caller
        .on_workspaces(move |engine, workspaces| {
            let mut edit =
                workspaces.edit(&engine.runs().workspace_of(&target.id)?, upload.length)?;
            let (folder, mut deleted) = (target.folder()?, Vec::new());
            let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            if let Some(form) =
                content_type.filter(|it| it.to_ascii_lowercase().starts_with("multipart/"))
            {
                let mut form = Form::new(upload, form)?;
                while let Some((name, content)) = form.next_file()? {
                    edit.put(below(&folder, &name)?, content, Condition::default())?;
                }
            } else {
                let Batch { put, delete, recursive } = upload.json()?;
                for path in delete {
                    let path = below(&folder, &path)?;
                    deleted.push(path.to_string());
                    edit.remove(path, recursive, Condition::default())?;
                }
                put.into_iter()
                    .try_for_each(|file| file.add_to(&mut edit, &folder, Condition::default()))?;
            }
            Ok(Json(BatchResult { files: edit.apply()?, deleted }))
        })
        .await
}

fn below(folder: &WorkspacePath, path: &str) -> Result<WorkspacePath> {
    if path.is_empty() {
        return Err(Error::invalid("a path cannot be empty"));
    }
    Ok(WorkspacePath::parse(folder.as_ref().join(path))?)
}
