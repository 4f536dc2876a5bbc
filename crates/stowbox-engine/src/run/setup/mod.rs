//! What installs a project's dependencies before its job starts.
//!
//! This module decides what to run, with which settings, and whether it can be skipped. It starts
//! no process: the keeper runs the plan, inside the sandbox.

mod cache;
mod environments;
mod failure;
mod find_environments;
mod hosts;
mod inputs;
mod plan;
mod registries;
mod results;
mod tool;
mod venvs;

pub(crate) use cache::{Cache, expire_caches};
pub(crate) use environments::Environments;
pub(crate) use failure::{Failure, RETRY_DELAYS};
pub(crate) use hosts::{ReachedHosts, default_registries};
pub(crate) use inputs::ProjectFolder;
pub(crate) use plan::{Plan, SetupScript, SetupStep};
pub(crate) use registries::Registries;
pub(crate) use results::{SetupResults, UntrackedPaths};
