//! What a server stores and is configured with.

pub mod policy;
pub mod settings;
pub mod submission;
pub mod token;
