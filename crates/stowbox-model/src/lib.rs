//! Plain data: errors, names, requests, records and the keeper's protocol.

#![forbid(unsafe_code)]

pub mod agent_settings;
pub mod description;
pub mod duration;
pub mod e2b;
pub mod error;
pub mod github_app;
pub mod learning;
pub mod limits;
pub mod mail;
pub mod names;
pub mod notes;
pub mod page;
pub mod paths;
pub mod ports;
pub mod process_kind;
pub mod progress;
pub mod project;
pub mod protocol;
pub mod record;
pub mod request;
pub mod sandbox_api;
pub mod secret;
pub mod server;
pub mod stored_record;
pub mod thread;
pub mod trigger;
pub mod variables;
