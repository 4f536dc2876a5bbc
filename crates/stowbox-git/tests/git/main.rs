//! The git half of the crate, against the real git.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod checkout;
mod ci_changes;
mod credentials;
mod gateway;
mod in_place;
mod lfs;
mod mirror;
mod names;
mod push;
mod rescue;
mod resume;
mod submodules;
mod world;
