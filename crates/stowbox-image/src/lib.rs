//! OCI images without root and without Docker: pulled, loaded from archives, or built.
//!
//! An image is a stack of folders in a [`ImageStore`], in the form that overlayfs takes. What is pulled or
//! loaded is unpacked into one folder, and each step of a build adds one. Owners are not kept: every
//! file belongs to whoever runs this, and none is set-user-id or a device.
//!
//! This crate knows nothing of sandboxes. A build's commands are run by its [`BuildRunner`].

#![forbid(unsafe_code)]

mod archive;
mod build;
mod devcontainer;
mod digest;
mod error;
mod manifest;
mod plan;
mod reference;
mod registry;
mod store;
mod unpack;
mod view;

pub use build::{BuildRunner, BuildSpec, BuildStep};
pub use devcontainer::DevContainer;
pub use error::{Error, Result};
pub use manifest::ImageConfig;
pub use plan::BuildPlan;
pub use reference::{Reference, archive_path, check_name};
pub use registry::{Logins, Registry};
pub use store::{Image, ImageStore, LockedImage};
pub use view::LayerView;

/// How far a pull or a load has come, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct PullProgress {
    /// The stage, as a word to show.
    pub stage: &'static str,
    /// The bytes done so far.
    pub done: u64,
    /// The bytes in all.
    pub total: u64,
}

/// A callback for [`PullProgress`], called often and from several threads.
pub type OnProgress<'a> = &'a (dyn Fn(PullProgress) + Sync);
