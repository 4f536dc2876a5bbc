//! Tests of the store through its public API, on real folders and real servers.

#![allow(clippy::unwrap_used, reason = "the helpers of tests fail by panicking too")]

mod buckets;
mod checkpoints;
mod crashes;
mod damage;
mod pruning;
mod reading;
mod restoring;
mod round_trip;
mod servers;
mod support;
mod watching;
