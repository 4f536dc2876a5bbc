//! Drives the proxy with real clients, against servers that the tests start on loopback or in a
//! network namespace of their own.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod budget;
mod clients;
mod echoes;
mod forwarding;
mod masker;
mod named_hosts;
mod rules;
mod secrets;
mod support;
