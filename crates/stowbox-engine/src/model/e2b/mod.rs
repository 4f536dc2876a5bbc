//! E2B sandboxes as they are stored.

pub(crate) mod config;
pub(crate) mod egress;
pub(crate) mod sandbox;
