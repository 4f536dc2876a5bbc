//! Checks that a bucket keeps the one promise that heads and marks rest on: an object that is
//! written "only if absent" replaces none. Some S3 servers take that condition and ignore it.

use bytes::Bytes;
use object_store::PutMode;

use crate::disk;
use crate::error::{Error, Result};
use crate::format::codec::{random, to_hex};
use crate::store::Store;

impl Store {
    /// Refuses a bucket in which one machine's head could replace another's.
    ///
    /// It writes to the bucket, once for each machine: a bucket that has passed is remembered.
    pub fn check_bucket(&self) -> Result<()> {
        let Some(bucket) = self.remote.as_ref().filter(|it| it.url().contains("://")) else {
            return Ok(());
        };
        let passed = self.folder.join("probed").join(bucket.key());
        if passed.exists() {
            return Ok(());
        }
        let path = format!("probes/{}", to_hex(&random::<8>()));
        let create = || bucket.put(&path, Bytes::from_static(b"stowbox"), PutMode::Create);
        let has_replaced = create().and_then(|_| create())?;
        // Keys that may not delete can still keep checkpoints.
        let _ = bucket.delete([path]);
        if has_replaced {
            return Err(Error::NoConditionalWrites { store: bucket.identity() });
        }
        disk::make_folder(&self.folder.join("probed"))?;
        disk::replace(&passed, b"")
    }
}
