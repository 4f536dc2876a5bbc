//! E2B sandboxes as they are stored.

pub mod config;
pub mod egress;
pub mod sandbox;
