//! The stored formats, as `docs/format.md` describes them.
//!
//! Nothing here does I/O. Decoders take bytes from a bucket that others can write, so they check
//! every length and name.

pub(crate) mod blob;
pub(crate) mod codec;
pub(crate) mod head;
pub(crate) mod pack;
pub(crate) mod tree;

use crate::error::{Error, Result};

/// The version that this crate writes, and the newest that it reads.
pub(crate) const VERSION: u32 = 1;

pub(crate) fn check_version(version: u32, place: impl FnOnce() -> String) -> Result<()> {
    if version > VERSION { Err(Error::NewerFormat { place: place(), version }) } else { Ok(()) }
}

/// Parses a JSON object that has a `version`.
pub(crate) fn from_json<T: serde::de::DeserializeOwned>(json: &[u8], place: &str) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct VersionField {
        version: u32,
    }
    let damaged = |source| Error::DamagedHistory { place: place.into(), source };
    let VersionField { version } = serde_json::from_slice(json).map_err(damaged)?;
    check_version(version, || place.into())?;
    serde_json::from_slice(json).map_err(damaged)
}

/// Returns `value` as one line of JSON.
pub(crate) fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(value).expect("stored types have only string keys");
    json.push(b'\n');
    json
}
