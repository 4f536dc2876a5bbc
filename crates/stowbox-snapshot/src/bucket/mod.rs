//! A remote store: S3, Google Cloud Storage or another folder.
//!
//! This file turns the client library's asynchronous calls into blocking ones with this crate's
//! errors. `layout` and `marks` give the objects their meaning.

mod failure;
mod layout;
mod marks;
mod probe;
mod settings;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::client::HttpConnector;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetRange, ObjectMeta, ObjectStore, PutMode};
use stowbox_util::{lock, to_hex};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use self::settings::BucketSettings;
use crate::error::{Error, IoContext, Result};
use crate::format::blob::hash;
use failure::is_temporary;

/// Transfers start with a listing, so a silent server fails them long before a pack's timeout.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// A bucket or a folder, and a prefix in it. Clones share their connections.
#[derive(Clone)]
pub struct Bucket(Arc<BucketInner>);

struct BucketInner {
    settings: BucketSettings,
    key: String,
    client: Mutex<Option<Arc<BucketClient>>>,
}

struct BucketClient {
    objects: Arc<dyn ObjectStore>,
    /// A runtime with no threads, driven by whoever waits for a request. `None` only in `drop`.
    runtime: Option<Runtime>,
}

/// A listed object.
struct ListedObject {
    /// The parts of the key after the listed folder.
    parts: Vec<String>,
    modified: jiff::Timestamp,
}

impl Bucket {
    /// Checks `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or a folder's path, and its credentials.
    ///
    /// `variables` holds the usual `AWS_*` or `GOOGLE_*` ones. Nothing is contacted yet.
    pub fn open(url: &str, variables: &BTreeMap<String, String>) -> Result<Self> {
        let settings = BucketSettings::parse(url, variables)?;
        let key = to_hex(&hash(settings.identity().as_bytes())[..8]);
        Ok(Self(Arc::new(BucketInner { settings, key, client: Mutex::default() })))
    }

    /// Returns whether [`Self::open`] may read a variable, for a caller that must keep them.
    pub fn reads_variable(name: &str) -> bool {
        name.starts_with("AWS_") || name.starts_with("GOOGLE_") || name == "STORAGE_EMULATOR_HOST"
    }

    /// Returns the URL, in a normal form.
    pub fn url(&self) -> &str {
        &self.0.settings.url
    }

    /// Returns the URL and, if its server is not the cloud's own, that server's address.
    pub fn identity(&self) -> String {
        self.0.settings.identity()
    }

    /// Returns the prefix that keys in [`Self::object_store`] start with.
    pub fn prefix(&self) -> &Key {
        &self.0.settings.prefix
    }

    /// Builds a client of the whole bucket, for a caller that brings its own runtime.
    pub fn object_store(&self) -> Result<Arc<dyn ObjectStore>> {
        self.0.settings.connect()
    }

    /// Builds such a client that sends its requests through `connector`, and deletes one object a
    /// request, so that each can have a precondition.
    pub fn object_store_with(&self, connector: impl HttpConnector) -> Result<Arc<dyn ObjectStore>> {
        self.0.settings.connect_with(connector)
    }

    /// Returns a short name for this server, bucket and prefix that suits a file name.
    pub(crate) fn key(&self) -> &str {
        &self.0.key
    }

    fn client(&self) -> Result<Arc<BucketClient>> {
        let mut client = lock(&self.0.client);
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Some(runtime.context("start a client for", self.url())?);
        Ok(client.insert(Arc::new(BucketClient { objects: self.object_store()?, runtime })).clone())
    }

    fn call<T>(
        &self,
        action: &'static str,
        request: impl AsyncFnOnce(&dyn ObjectStore) -> object_store::Result<T>,
    ) -> Result<T> {
        let client = self.client()?;
        let runtime = client.runtime.as_ref().expect("the client is not being dropped");
        runtime.block_on(request(&*client.objects)).map_err(|source| Error::Bucket {
            action,
            url: self.url().into(),
            temporary: is_temporary(&source),
            source: source.into(),
        })
    }

    fn key_of(&self, path: &str) -> Key {
        self.prefix().parts().chain(path.split('/').map(Into::into)).collect()
    }

    /// Returns an object's bytes, or a range of them, and where in the object they start.
    fn get(&self, path: &str, range: Option<GetRange>) -> Result<Option<(Bytes, u64)>> {
        self.call("read from", async |objects| {
            let options = GetOptions { range, ..GetOptions::default() };
            let Some(found) = if_found(objects.get_opts(&self.key_of(path), options).await)? else {
                return Ok(None);
            };
            let start = found.range.start;
            Ok(Some((found.bytes().await?, start)))
        })
    }

    fn size_of(&self, path: &str) -> Result<Option<u64>> {
        self.call("read from", async |objects| {
            let options = GetOptions { head: true, ..GetOptions::default() };
            let found = if_found(objects.get_opts(&self.key_of(path), options).await)?;
            Ok(found.map(|found| found.meta.size))
        })
    }

    /// Returns false if the object was to be created but exists.
    fn put(&self, path: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        self.call("write to", async |objects| {
            match objects.put_opts(&self.key_of(path), bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                other => other.map(|_| true),
            }
        })
    }

    fn delete(&self, paths: impl IntoIterator<Item = String>) -> Result<()> {
        let keys: Vec<_> = paths.into_iter().map(|path| Ok(self.key_of(&path))).collect();
        if keys.is_empty() {
            return Ok(());
        }
        self.call("delete from", async |objects| {
            let deleted = objects.delete_stream(futures_util::stream::iter(keys).boxed());
            deleted.map(|result| if_found(result).map(drop)).try_collect().await
        })
    }

    /// Lists all beneath a folder, or only what sorts after the name `after` in it.
    fn list(&self, folder: &str, after: Option<&str>) -> Result<Vec<ListedObject>> {
        let prefix = self.key_of(folder);
        let describe = |object: ObjectMeta| ListedObject {
            parts: object
                .location
                .prefix_match(&prefix)
                .into_iter()
                .flatten()
                .map(|part| part.as_ref().into())
                .collect(),
            modified: jiff::Timestamp::from_second(object.last_modified.timestamp())
                .unwrap_or_default(),
        };
        let late = |_| {
            let source = std::io::Error::from(std::io::ErrorKind::TimedOut).into();
            object_store::Error::Generic { store: "bucket", source }
        };
        self.call("list", async |objects| {
            let mut listing = match after {
                Some(name) => objects
                    .list_with_offset(Some(&prefix), &self.key_of(&format!("{folder}/{name}"))),
                None => objects.list(Some(&prefix)),
            };
            let mut found = Vec::new();
            while let Some(object) = timeout(LIST_TIMEOUT, listing.next()).await.map_err(late)? {
                found.push(describe(object?));
            }
            Ok(found)
        })
    }
}

impl std::fmt::Debug for Bucket {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Bucket").field(&self.url()).finish()
    }
}

impl Drop for BucketClient {
    fn drop(&mut self) {
        // A plain drop would panic inside another runtime, where the last clone may well end.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn if_found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
