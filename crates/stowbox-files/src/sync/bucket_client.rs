//! Blocking requests to a bucket, with a timeout and the sync's own error types.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path as Key;
use object_store::{Error, ObjectStore};
use stowbox_util::bucket::status_of;
use tokio::runtime::Runtime;

use super::error::SyncError;
use super::replica::PathError;

/// The limit of S3 and GCS alike.
const MAX_KEY_BYTES: usize = 1024;

/// How long one request may take, with its retries, whatever the client's own settings.
const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct BucketClient {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) prefix: Key,
    pub(super) url: String,
    runtime: Runtime,
}

impl BucketClient {
    pub(super) fn new(
        store: Arc<dyn ObjectStore>,
        prefix: &str,
        url: String,
    ) -> Result<Self, SyncError> {
        let url = url.trim_end_matches('/').to_owned();
        let prefix = match Key::parse(prefix) {
            Ok(prefix) => prefix,
            Err(source) => return Err(SyncError::BadPrefix { url, source }),
        };
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(SyncError::io("start a thread for", url.as_ref()))?;
        Ok(Self { store, prefix, url, runtime })
    }

    pub(super) fn max_name_bytes(&self) -> usize {
        MAX_KEY_BYTES.saturating_sub(self.prefix.as_ref().len() + 1)
    }

    pub(super) fn call<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let answer = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, request).await });
        answer.unwrap_or_else(|late| Err(Error::Generic { store: "bucket", source: late.into() }))
    }

    /// Makes a request that concerns one object.
    pub(super) fn call_on_object<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, PathError> {
        self.call(request).map_err(|error| match error {
            Error::NotFound { .. } | Error::AlreadyExists { .. } | Error::Precondition { .. } => {
                PathError::Changed
            }
            // Stores have rules of their own for names.
            _ if status_of(&error) == Some(400) => PathError::Refused(error.to_string()),
            _ => PathError::Fatal(self.failure(error)),
        })
    }

    pub(super) fn failure(&self, source: Error) -> SyncError {
        SyncError::Bucket { url: self.url.clone(), source: Box::new(source) }
    }

    /// `Key::parse` keeps a name as it is, where `Key::from` would percent-encode it.
    pub(super) fn key(&self, path: &Path) -> Result<Key, PathError> {
        let key = Key::parse(format!("{}/{}", self.prefix, path.display()));
        key.map_err(|error| PathError::Refused(error.to_string()))
    }
}

/// Listings and headers differ on whether an ETag has quotes.
pub(super) fn stamp_of(e_tag: &Option<String>) -> Option<String> {
    e_tag.as_ref().map(|e_tag| e_tag.trim_matches('"').to_owned())
}
