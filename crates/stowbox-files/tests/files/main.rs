//! Tests of `stowbox-files`, through its public API.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking too")]

mod folder;
mod import;
mod path;
mod support;
mod sync_bucket;
mod sync_folder;
mod sync_suite;
mod world;
