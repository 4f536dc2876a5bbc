//! Paths in the state file, which keeps names that are not UTF-8 exactly.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A path in JSON: a string, or an array of bytes if it is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum ExactPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&Path> for ExactPath {
    fn from(path: &Path) -> Self {
        match path.to_str() {
            Some(text) => Self::Text(text.into()),
            None => Self::Bytes(path.as_os_str().as_encoded_bytes().into()),
        }
    }
}

impl From<ExactPath> for PathBuf {
    fn from(path: ExactPath) -> Self {
        match path {
            ExactPath::Text(text) => text.into(),
            ExactPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}

pub(super) mod exact_path {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        ExactPath::from(path).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        ExactPath::deserialize(from).map(Into::into)
    }
}

/// A map as an array of pairs, since the keys of a JSON object have to be strings.
pub(super) mod by_path {
    use serde::de::Error;

    use super::*;
    use crate::relative::normalize;

    pub(crate) fn serialize<S: Serializer, T: Serialize>(
        map: &BTreeMap<PathBuf, T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map.iter().map(|(path, value)| (ExactPath::from(path.as_path()), value)))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        from: D,
    ) -> Result<BTreeMap<PathBuf, T>, D::Error> {
        let checked = |(path, value): (ExactPath, T)| match normalize(&PathBuf::from(path)) {
            Some(path) => Ok((path, value)),
            None => Err(D::Error::custom("a path leaves the folder")),
        };
        Vec::deserialize(from)?.into_iter().map(checked).collect()
    }
}
