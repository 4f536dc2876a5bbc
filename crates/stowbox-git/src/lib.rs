//! Git for stowbox: mirrors, checkouts, the push gateway, the rescue and pull requests.
//!
//! A run with a repository goes through these calls:
//!
//! 1. [`RunRepo::create`] refreshes the remote's mirror and makes the run's own repository.
//!    [`RunRepo::join_thread`] tells it which commits on the branch are its own.
//! 2. [`RunRepo::check_out`] fills an empty project; [`RunRepo::resume`] takes up a used one.
//!    Both bring in submodules and LFS content, and leave [`RunRepo::warnings`] where they cannot.
//! 3. [`SandboxConfig`] points the project's `origin` at a [`Gateway`], which checks each push.
//! 4. [`RunRepo::rescue`] gathers what the agent left, and [`RunRepo::push`] delivers it. Both can
//!    be repeated, after [`RunRepo::open`] in another process too.
//!
//! A run in the user's own folder uses [`InPlace`] and [`HookSnapshot`] instead.
//!
//! # Module order
//!
//! A module uses only those listed before it. The modules in a folder form no cycle either.
//!
//! 1. Data and parsing: `error`, `names`, `text`, `repo_path`, `refs`, `tree`, `gitdir`, `remote`,
//!    `report`, `branch_history`, `byproducts`, `ci`, `secrets`, `policy`, `commit_rules`.
//! 2. Running git and calling forges: `process`, `git_sandbox`, `forge`, `host`, `user`, `user_checkout`,
//!    `mirror`, `fork`.
//! 3. The run's repository: `state_file`, `repo`.
//! 4. Operations on that repository: `objects`, `trust`, `submodule`, `lfs`, `rewrite`, `validate`,
//!    `follow`, `push`, `patch`, `local_secrets`, `conventions`, `base_drift`.
//! 5. The phases of a run: `checkout`, `rescue`, `resume`, `gateway`, `sandbox_config`, `in_place`.
//!
//! Invariant: once an agent has had a `.git`, git runs on it only in a [`GitSandbox`].

#![forbid(unsafe_code)]

mod base_drift;
mod branch_history;
mod byproducts;
mod checkout;
mod ci;
mod commit_rules;
mod conventions;
mod error;
mod follow;
pub mod forge;
mod fork;
mod gateway;
mod git_sandbox;
mod gitdir;
mod host;
mod in_place;
mod lfs;
mod local_secrets;
mod mirror;
mod names;
mod objects;
mod patch;
mod policy;
mod process;
mod push;
mod refs;
mod remote;
mod repo;
mod repo_path;
mod report;
mod rescue;
mod resume;
mod rewrite;
mod sandbox_config;
pub mod secrets;
mod state_file;
mod submodule;
mod text;
mod tree;
mod trust;
mod user;
mod user_checkout;
mod validate;

pub use branch_history::{BranchHistory, OtherThreads};
pub use byproducts::{Byproducts, Step};
pub use checkout::{Checkout, init_project};
pub use commit_rules::{CommitRules, SigningKey};
pub use error::{Error, Result};
pub use gateway::{Gateway, StartGitSandbox};
pub use git_sandbox::{GitSandbox, Location};
pub use host::{AccessPolicy, HostGit, Principal, Proxy};
pub use in_place::{HookSnapshot, InPlace};
pub use mirror::{MirrorSweep, Mirrors};
pub use names::{BranchName, Identity, Oid};
pub use patch::PushedChange;
pub use policy::{Injected, Policy};
pub use process::{Child, Process};
pub use remote::{Credential, Remote};
pub use repo::{RepoRequest, RunRepo};
pub use repo_path::RepoPath;
pub use report::{
    BaseDrift, Branch, ChangeSize, Delivery, Diverted, Dropped, Reason, Rescue, Unfinished,
    Withheld,
};
pub use rescue::{CHANGED_FILES, Environment, Preview, RescueRequest};
pub use resume::Resumed;
pub use sandbox_config::{Layout, SandboxConfig, SandboxFile};
pub use state_file::{Mount, Source};
pub use user_checkout::{Switched, UserCheckout};
