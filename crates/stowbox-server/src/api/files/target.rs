//! The container and the path that a files request names.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use stowbox_engine::workspaces::{WorkspacePath, WorkspaceRef};
use stowbox_engine::{Engine, Error, Result};
use utoipa::IntoParams;

use crate::extract::Path;
use crate::problem::Problem;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ContainerParam {
    /// A container's or a run's whole id, or a workspace's name.
    pub(super) id: String,
}

/// The container and the path that a request names.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct FileTarget {
    #[param(ignore)]
    pub(super) id: String,
    /// A path as the sandbox sees it. A relative one is under `/workspace`.
    #[param(value_type = Option<String>)]
    pub(super) path: Option<OsString>,
}

impl<S: Send + Sync> FromRequestParts<S> for FileTarget {
    type Rejection = Problem;

    /// A file's name need not be UTF-8, so the path is decoded to its bytes.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(ContainerParam { id }) = Path::from_request_parts(parts, state).await?;
        let mut pairs = parts.uri.query().unwrap_or_default().split('&');
        let path = pairs.find_map(|pair| pair.strip_prefix("path="));
        let decode = |path: &str| percent_decode_str(&path.replace('+', " ")).collect();
        Ok(Self { id, path: path.map(decode).map(OsString::from_vec) })
    }
}

impl FileTarget {
    pub(super) fn reference(
        &self,
        engine: &Engine,
        checkpoint: Option<String>,
    ) -> Result<WorkspaceRef> {
        Ok(WorkspaceRef { workspace: engine.runs().workspace_of(&self.id)?, checkpoint })
    }

    /// Returns the path, or else the project's folder.
    pub(super) fn folder(&self) -> Result<WorkspacePath> {
        Ok(WorkspacePath::parse(self.path.as_deref().unwrap_or_default())?)
    }

    pub(super) fn file(&self) -> Result<WorkspacePath> {
        let path = self.path.as_ref().ok_or_else(|| Error::invalid("the query has no `path`"))?;
        Ok(WorkspacePath::parse(path)?)
    }
}
