//! Tests of `stowbox-files`, through its public API.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail by panicking too")]

mod folder;
mod path;
mod support;
