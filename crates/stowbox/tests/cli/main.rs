//! Drives the real binary, each test in a home of its own.

#![allow(
    clippy::unwrap_used,
    clippy::print_stdout,
    reason = "a test panics, and says where it was"
)]

mod agents;
mod ci_changes;
mod commands;
mod commit_rules;
mod compatibility;
mod crash;
mod daily_loop;
mod dashboard;
mod description;
mod e2b;
mod fetches;
mod forges;
mod git;
mod images;
mod in_place;
mod last_release;
mod lfs;
mod lifecycle;
mod limits;
mod mail;
mod main_job;
mod network;
mod planted_credentials;
mod ports;
mod postgres;
mod project;
mod pull_requests;
mod review;
mod root;
mod sandbox;
mod sdk;
mod secret_check;
mod server;
mod setup;
mod sharing;
mod submodules;
mod subordinate;
mod support;
mod terminal;
mod threads;
mod trace;
mod transparent;
mod wall;
mod work;
mod workspaces;
