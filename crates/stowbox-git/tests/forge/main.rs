//! Pull requests and the token's scope, against a real Gitea, a real `gh`, and a fake of GitHub
//! and GitLab.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test itself would")]

mod addresses;
mod comments;
mod description;
mod gh;
mod gitea;
mod github_api;
mod pull_requests;
mod sanitize;
mod scope;
mod sharing;
mod support;
