//! Checks that a bucket honours conditional writes (`If-None-Match`), on which heads and marks
//! rely. Some S3 servers accept the condition and ignore it.

use std::path::Path;

use bytes::Bytes;
use object_store::PutMode;
use stowbox_util::to_hex;

use super::Bucket;
use crate::disk;
use crate::error::{Error, Result};
use crate::format::codec::random;

impl Bucket {
    /// Probes the bucket, unless a file in `probed` records that it has passed.
    pub(crate) fn check_conditional_writes(&self, probed: &Path) -> Result<()> {
        let passed = probed.join(self.key());
        if passed.exists() {
            return Ok(());
        }
        let path = format!("probes/{}", to_hex(&random::<8>()));
        let create = || self.put(&path, Bytes::from_static(b"stowbox"), PutMode::Create);
        let has_replaced = create().and_then(|_| create())?;
        // Credentials that may not delete can still store checkpoints.
        let _ = self.delete([path]);
        if has_replaced {
            return Err(Error::NoConditionalWrites { store: self.identity() });
        }
        disk::make_folder(probed)?;
        disk::replace(&passed, b"")
    }
}
