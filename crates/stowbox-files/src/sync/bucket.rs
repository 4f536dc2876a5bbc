//! Plain objects under a prefix as one side of a sync.
//!
//! An object's stamp is its ETag. Each change is conditional. MinIO lets a conditional
//! write create an object that was just deleted, which is harmless here: an edit
//! outlives a deletion anyway.

use std::path::Path;

use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{
    Error, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    PutPayload, PutResult, UpdateVersion,
};

use super::bucket_client::{BucketClient, stamp_of};
use super::conditions::with_precondition;
use super::error::SyncError;
use super::listing;
use super::model::{Node, Tree};
use super::replica::{Expected, FileReader, PathError, Replica};
use super::scan::{Rules, Scan};
use crate::staged::temporary_name;

/// The most that one request carries, unless the file would then have too many parts.
const PART_BYTES: u64 = 8 << 20;

/// The limit of S3 and GCS alike.
const MAX_PARTS: u64 = 10_000;

impl BucketClient {
    /// Checks that the object has this stamp, or is absent, and returns the condition for a write.
    fn check_stamp(&self, key: &Key, stamp: Option<&str>) -> Result<PutMode, PathError> {
        match (self.call_on_object(self.store.head(key)), stamp) {
            // GCS wants the generation, which a listing does not give.
            (Ok(ObjectMeta { e_tag, version, .. }), Some(_))
                if stamp_of(&e_tag).as_deref() == stamp =>
            {
                Ok(PutMode::Update(UpdateVersion { e_tag, version }))
            }
            (Err(PathError::Changed), None) => Ok(PutMode::Create),
            (Ok(_), _) => Err(PathError::Changed),
            (Err(error), _) => Err(error),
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
    ) -> Result<T, PathError> {
        let mode = self.check_stamp(key, stamp)?;
        self.call_on_object(with_precondition(mode, self.is_gcs(), request))
    }

    fn delete(&self, key: &Key, stamp: Option<&str>) -> Result<(), PathError> {
        self.change(key, Some(stamp.ok_or(PathError::Changed)?), self.store.delete(key))
    }

    fn put_large(
        &self,
        key: &Key,
        content: &mut FileReader<'_>,
        stamp: Option<&str>,
    ) -> Result<PutResult, PathError> {
        if !self.is_gcs() {
            return self
                .put_parts(key, content, |upload| self.change(key, stamp, upload.complete()));
        }
        // GCS takes no precondition on a multipart upload, but does on a copy.
        let name = temporary_name().map_err(|error| PathError::Refused(error.to_string()))?;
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
        content: &mut FileReader<'_>,
        complete: impl FnOnce(&mut dyn MultipartUpload) -> Result<PutResult, PathError>,
    ) -> Result<PutResult, PathError> {
        let part_bytes = PART_BYTES.max(content.size.div_ceil(MAX_PARTS));
        let mut upload = self.call_on_object(self.store.put_multipart(key))?;
        let send = || loop {
            let part = read_part(content, part_bytes)?;
            if part.content_length() == 0 {
                return complete(&mut *upload);
            }
            self.call_on_object(async { upload.put_part(part).await })?;
        };
        send().inspect_err(|_| drop(self.call(upload.abort())))
    }
}

/// Reads until it has at least `wanted` bytes, or all that is left.
fn read_part(content: &mut FileReader<'_>, wanted: u64) -> Result<PutPayload, PathError> {
    let (mut chunks, mut length) = (Vec::<Bytes>::new(), 0);
    while length < wanted
        && let Some(chunk) = content.next_chunk()?
    {
        length += chunk.len() as u64;
        chunks.push(chunk);
    }
    Ok(chunks.into_iter().collect())
}

impl Replica for BucketClient {
    fn name(&self) -> String {
        self.url.clone()
    }

    fn scan(&self, rules: &Rules, base: &Tree) -> Result<Scan, SyncError> {
        listing::scan(self, rules, base)
    }

    /// Reads in ranges, so that a client's timeout for one request does not limit a file's size.
    fn read(&self, path: &Path, size: u64) -> Result<FileReader<'_>, PathError> {
        let key = self.key(path)?;
        let get = move |start: u64, if_match: Option<String>| {
            let range = (size > PART_BYTES).then(|| (start..size.min(start + PART_BYTES)).into());
            let options = GetOptions { range, if_match, ..GetOptions::default() };
            let answer = self.call_on_object(self.store.get_opts(&key, options))?;
            if answer.meta.size != size {
                return Err(PathError::Changed);
            }
            Ok((answer.meta.e_tag.clone(), self.call_on_object(answer.bytes())?))
        };
        let (e_tag, first) = get(0, None)?;
        let stamp = stamp_of(&e_tag);
        let rest = (1..size.div_ceil(PART_BYTES))
            .map(move |part| get(part * PART_BYTES, e_tag.clone()).map(|(_, bytes)| bytes));
        Ok(FileReader::new(size, stamp, std::iter::once(Ok(first)).chain(rest)))
    }

    fn write(
        &self,
        path: &Path,
        content: &mut FileReader<'_>,
        _mode: Option<u32>,
        replaced: Option<Expected<'_>>,
    ) -> Result<Option<String>, PathError> {
        let key = self.key(path)?;
        let stamp = replaced.and_then(|replaced| replaced.stamp);
        let result = if content.size <= PART_BYTES {
            let payload = read_part(content, u64::MAX)?;
            let mode =
                if stamp.is_some() { self.check_stamp(&key, stamp)? } else { PutMode::Create };
            self.call_on_object(self.store.put_opts(&key, payload, mode.into()))?
        } else {
            self.put_large(&key, content, stamp)?
        };
        Ok(stamp_of(&result.e_tag))
    }

    fn set_mode(&self, _path: &Path, _mode: u32) -> Result<(), PathError> {
        Err(PathError::Refused("a bucket keeps no modes".into()))
    }

    fn make_link(&self, _path: &Path, _target: &Path) -> Result<(), PathError> {
        Err(PathError::Refused(crate::SkipReason::Link.to_string()))
    }

    /// A bucket's folders are only implied by the names in them.
    fn make_folder(&self, _path: &Path, _mode: u32) -> Result<(), PathError> {
        Ok(())
    }

    fn remove(&self, path: &Path, expected: Expected<'_>) -> Result<(), PathError> {
        match expected.node {
            Node::Folder => Ok(()),
            _ => self.delete(&self.key(path)?, expected.stamp),
        }
    }

    /// The store's own copy cannot be made conditional on the source, so this one goes through us.
    fn rename(&self, from: &Path, to: &Path, node: &Node) -> Result<(), PathError> {
        let mut content = self.read(from, node.content().map_or(0, |content| content.size))?;
        self.write(to, &mut content, None, None)?;
        self.delete(&self.key(from)?, content.stamp.as_deref())
    }

    fn flush(&self) -> Result<(), SyncError> {
        Ok(())
    }
}
