//! What one run needs, whichever process holds it: admission, its workspace, setup and the finisher.

pub(crate) mod access;
pub(crate) mod admission;
pub(crate) mod agents;
pub(crate) mod byproducts;
mod commit_policy;
pub(crate) mod conversations;
pub(crate) mod data_text;
pub(crate) mod expiry;
pub(crate) mod finisher;
pub(crate) mod git_credentials;
pub(crate) mod git_sandbox;
pub(crate) mod handle;
pub(crate) mod history;
pub(crate) mod images;
pub(crate) mod injection;
pub(crate) mod learnings;
pub(crate) mod limits;
pub(crate) mod origin;
pub(crate) mod owner;
pub(crate) mod project_files;
pub(crate) mod queue;
pub(crate) mod relay;
pub(crate) mod secret_tags;
pub(crate) mod secrets;
pub(crate) mod set_aside;
pub(crate) mod setup;
pub(crate) mod summary;
#[cfg(test)]
mod tests;
pub(crate) mod thread;
pub(crate) mod trace;
pub(crate) mod unpushed_patch;
mod volume_secrets;
mod withheld;
pub(crate) mod workspace;
