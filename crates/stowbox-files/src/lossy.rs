//! Names in JSON, which has no way to hold bytes that are not UTF-8: those become U+FFFD.

use std::ffi::OsStr;
use std::path::PathBuf;

use serde::{Serialize, Serializer};

pub(crate) fn name<S: Serializer>(name: &impl AsRef<OsStr>, to: S) -> Result<S::Ok, S::Error> {
    name.as_ref().to_string_lossy().serialize(to)
}

pub(crate) fn names<S: Serializer>(names: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(names.iter().map(|name| name.to_string_lossy()))
}

pub(crate) fn optional<S: Serializer>(name: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    name.as_ref().map(|name| name.to_string_lossy()).serialize(to)
}
