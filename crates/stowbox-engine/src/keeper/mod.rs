//! The keeper: the one process that supervises a sandbox, from its record to its removal.
//!
//! The modules are declared from the bottom up, and each imports only earlier ones.

// Plain data, a client's connection, and the commands that run inside the sandbox.
pub(crate) mod frames;
mod job_state;
mod sandbox_kind;

mod client;
mod event;
pub mod inside;

// The parts of a sandbox. None of them knows the keeper.
mod sandbox;

// The state that the keeper's threads share.
mod shared;

// What those threads do in a sandbox.
mod background;
mod pull;
mod steps;

mod job;
mod sandbox_api;
mod setup;

// Requests from clients and from inside the sandbox.
mod control;

// The start and the end of a run, and the main thread that joins them.
mod ending;
mod start;

mod main_loop;

pub(crate) use client::Client;
pub(crate) use main_loop::keep;
pub(crate) use sandbox::network::{PROXY_PORT, connect_proxy};
pub(crate) use sandbox::program::loaded_libraries;
pub(crate) use sandbox::project::prepare_project;
pub(crate) use sandbox::superuser::{APT_SETTINGS, apt_settings};
pub(crate) use sandbox_kind::SandboxKind;
