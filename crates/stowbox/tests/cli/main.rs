//! Drives the real binary, each test in a home of its own.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod project;
mod setup;
mod support;
mod workspaces;
