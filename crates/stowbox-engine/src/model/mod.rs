//! Plain data: errors, names, requests, records and the keeper's protocol.

pub(crate) mod agent_settings;
pub mod duration;
pub(crate) mod e2b;
pub(crate) mod error;
pub(crate) mod learning;
pub mod limits;
pub(crate) mod mail;
pub(crate) mod names;
pub(crate) mod notes;
pub(crate) mod page;
pub(crate) mod paths;
pub(crate) mod ports;
pub(crate) mod process_kind;
pub(crate) mod progress;
pub(crate) mod project;
pub(crate) mod protocol;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod sandbox_api;
pub(crate) mod secret;
pub(crate) mod server;
pub(crate) mod stored_record;
pub(crate) mod variables;
