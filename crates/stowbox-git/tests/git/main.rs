//! The git half of the crate, against the real git.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod checkout;
mod gateway;
mod push;
mod rescue;
mod world;
