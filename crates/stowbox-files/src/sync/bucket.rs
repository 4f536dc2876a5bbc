//! Plain objects under a prefix as one side of a sync.
//!
//! An object's stamp is its ETag. Each change is conditional. MinIO lets a conditional
//! write make an object that was just deleted, which is harmless here: an edit
//! outlives a deletion anyway.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{
    Error, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    PutPayload, PutResult, UpdateVersion,
};
use tokio::runtime::Runtime;

use super::conditions::with_precondition;
use super::error::status_of;
use super::model::{Node, Tree};
use super::replica::{Expected, Fault, Reading, Replica};
use super::scan::{Rules, Scan};
use super::{SyncError, listing};
use crate::staged::temporary_name;

/// The most that one request carries, unless the file would then have too many parts.
const PART_BYTES: u64 = 8 << 20;

/// The limits of S3 and GCS alike.
const MAX_PARTS: u64 = 10_000;
const MAX_KEY_BYTES: usize = 1024;

/// How long one request may take, with its retries, whatever the client's own settings.
const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Bucket {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) prefix: Key,
    url: String,
    runtime: Runtime,
}

impl Bucket {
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
    ) -> Result<T, Fault> {
        self.call(request).map_err(|error| match error {
            Error::NotFound { .. } | Error::AlreadyExists { .. } | Error::Precondition { .. } => {
                Fault::Changed
            }
            // Stores have rules of their own for names.
            _ if status_of(&error) == Some(400) => Fault::Refused(error.to_string()),
            _ => Fault::Fatal(self.failure(error)),
        })
    }

    pub(super) fn failure(&self, source: Error) -> SyncError {
        SyncError::Bucket { url: self.url.clone(), source: Box::new(source) }
    }

    /// `Key::parse` keeps a name as it is, where `Key::from` would percent-encode it.
    pub(super) fn key(&self, path: &Path) -> Result<Key, Fault> {
        let key = Key::parse(format!("{}/{}", self.prefix, path.display()));
        key.map_err(|error| Fault::Refused(error.to_string()))
    }

    /// Checks that the object has this stamp, or is absent, and returns the condition for a write.
    fn confirm(&self, key: &Key, stamp: Option<&str>) -> Result<PutMode, Fault> {
        match (self.call_on_object(self.store.head(key)), stamp) {
            // GCS wants the generation, which a listing does not give.
            (Ok(ObjectMeta { e_tag, version, .. }), Some(_))
                if stamp_of(&e_tag).as_deref() == stamp =>
            {
                Ok(PutMode::Update(UpdateVersion { e_tag, version }))
            }
            (Err(Fault::Changed), None) => Ok(PutMode::Create),
            (Ok(_), _) => Err(Fault::Changed),
            (Err(fault), _) => Err(fault),
        }
    }

    fn is_gcs(&self) -> bool {
        self.url.starts_with("gs://")
    }

    /// Makes a request that changes `key`, unless that has another stamp by then.
    fn change<T>(
        &self,
        key: &Key,
        stamp: Option<&str>,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Fault> {
        let mode = self.confirm(key, stamp)?;
        self.call_on_object(with_precondition(mode, self.is_gcs(), request))
    }

    fn delete(&self, key: &Key, stamp: Option<&str>) -> Result<(), Fault> {
        self.change(key, Some(stamp.ok_or(Fault::Changed)?), self.store.delete(key))
    }

    fn put_large(
        &self,
        key: &Key,
        content: &mut Reading<'_>,
        stamp: Option<&str>,
    ) -> Result<PutResult, Fault> {
        if !self.is_gcs() {
            return self
                .put_parts(key, content, |upload| self.change(key, stamp, upload.complete()));
        }
        // GCS takes no precondition on a multipart upload, but does on a copy.
        let name = temporary_name().map_err(|error| Fault::Refused(error.to_string()))?;
        let staged = self.key(name.as_ref())?;
        let result =
            self.put_parts(&staged, content, |upload| self.call_on_object(upload.complete()))?;
        let copied = self.change(key, stamp, self.store.copy(&staged, key));
        // A later scan deletes it if this fails.
        let _ = self.call(self.store.delete(&staged));
        // Should the copy have another ETag, the next round reads it and finds it unchanged.
        copied.map(|()| result)
    }

    fn put_parts(
        &self,
        key: &Key,
        content: &mut Reading<'_>,
        complete: impl FnOnce(&mut dyn MultipartUpload) -> Result<PutResult, Fault>,
    ) -> Result<PutResult, Fault> {
        let part_bytes = PART_BYTES.max(content.size.div_ceil(MAX_PARTS));
        let mut upload = self.call_on_object(self.store.put_multipart(key))?;
        let send = || loop {
            let part = gather(content, part_bytes)?;
            if part.content_length() == 0 {
                return complete(&mut *upload);
            }
            self.call_on_object(async { upload.put_part(part).await })?;
        };
        send().inspect_err(|_| drop(self.call(upload.abort())))
    }
}

/// Listings and headers differ on whether an ETag has quotes.
pub(super) fn stamp_of(e_tag: &Option<String>) -> Option<String> {
    e_tag.as_ref().map(|e_tag| e_tag.trim_matches('"').to_owned())
}

/// Reads until it has at least `wanted` bytes, or all that is left.
fn gather(content: &mut Reading<'_>, wanted: u64) -> Result<PutPayload, Fault> {
    let (mut chunks, mut length) = (Vec::<Bytes>::new(), 0);
    while length < wanted
        && let Some(chunk) = content.next_chunk()?
    {
        length += chunk.len() as u64;
        chunks.push(chunk);
    }
    Ok(chunks.into_iter().collect())
}

impl Replica for Bucket {
    fn name(&self) -> String {
        self.url.clone()
    }

    fn scan(&self, rules: &Rules, base: &Tree) -> Result<Scan, SyncError> {
        listing::scan(self, rules, base)
    }

    /// Reads in ranges, so that a client's timeout for one request does not limit a file's size.
    fn read(&self, path: &Path, size: u64) -> Result<Reading<'_>, Fault> {
        let key = self.key(path)?;
        let get = move |start: u64, if_match: Option<String>| {
            let range = (size > PART_BYTES).then(|| (start..size.min(start + PART_BYTES)).into());
            let options = GetOptions { range, if_match, ..GetOptions::default() };
            let answer = self.call_on_object(self.store.get_opts(&key, options))?;
            if answer.meta.size != size {
                return Err(Fault::Changed);
            }
            Ok((answer.meta.e_tag.clone(), self.call_on_object(answer.bytes())?))
        };
        let (e_tag, first) = get(0, None)?;
        let stamp = stamp_of(&e_tag);
        let rest = (1..size.div_ceil(PART_BYTES))
            .map(move |part| get(part * PART_BYTES, e_tag.clone()).map(|(_, bytes)| bytes));
        Ok(Reading::new(size, stamp, std::iter::once(Ok(first)).chain(rest)))
    }

    fn write(
        &self,
        path: &Path,
        content: &mut Reading<'_>,
        _mode: Option<u32>,
        replaced: Option<Expected<'_>>,
    ) -> Result<Option<String>, Fault> {
        let key = self.key(path)?;
        let stamp = replaced.and_then(|replaced| replaced.stamp);
        let result = if content.size <= PART_BYTES {
            let payload = gather(content, u64::MAX)?;
            let mode = if stamp.is_some() { self.confirm(&key, stamp)? } else { PutMode::Create };
            self.call_on_object(self.store.put_opts(&key, payload, mode.into()))?
        } else {
            self.put_large(&key, content, stamp)?
        };
        Ok(stamp_of(&result.e_tag))
    }

    fn set_mode(&self, _path: &Path, _mode: u32) -> Result<(), Fault> {
        Err(Fault::Refused("a bucket keeps no modes".into()))
    }

    fn make_link(&self, _path: &Path, _target: &Path) -> Result<(), Fault> {
        Err(Fault::Refused(crate::SkipReason::Link.to_string()))
    }

    /// A bucket's folders are only implied by the names in them.
    fn make_folder(&self, _path: &Path, _mode: u32) -> Result<(), Fault> {
        Ok(())
    }

    fn remove(&self, path: &Path, expected: Expected<'_>) -> Result<(), Fault> {
        match expected.node {
            Node::Folder => Ok(()),
            _ => self.delete(&self.key(path)?, expected.stamp),
        }
    }

    /// The store's own copy cannot be made conditional on the source, so this one goes through us.
    fn rename(&self, from: &Path, to: &Path, node: &Node) -> Result<(), Fault> {
        let mut content = self.read(from, node.content().map_or(0, |content| content.size))?;
        self.write(to, &mut content, None, None)?;
        self.delete(&self.key(from)?, content.stamp.as_deref())
    }

    fn flush(&self) -> Result<(), SyncError> {
        Ok(())
    }
}
