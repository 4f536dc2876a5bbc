//! The hash that identifies one version of a file or a link.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// A BLAKE3 hash, in hexadecimal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hash(pub(crate) String);

impl Hash {
    pub(crate) fn of_link(target: &Path) -> Self {
        let text = target.as_os_str().as_encoded_bytes();
        blake3::Hasher::new_derive_key("stowbox sync link").update(text).finalize().into()
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.to_hex().to_string())
    }
}
