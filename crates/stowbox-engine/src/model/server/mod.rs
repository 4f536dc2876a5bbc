//! What a server stores and is configured with.

pub(crate) mod policy;
pub(crate) mod settings;
pub(crate) mod submission;
pub(crate) mod token;
