//! OCI images without root and without Docker: pulled, loaded from archives, or built.
//!
//! An image is a stack of folders in a [`Store`], in the form that overlayfs takes. What is pulled or
//! loaded is unpacked into one folder, and each step of a build adds one. Owners are not kept: every
//! file belongs to whoever runs this, and none is set-user-id or a device.
//!
//! This crate knows nothing of sandboxes. A build's commands are run by its [`Workshop`].

#![forbid(unsafe_code)]

mod archive;
mod build;
mod devcontainer;
mod digest;
mod error;
mod manifest;
mod recipe;
mod reference;
mod registry;
mod store;
mod unpack;
mod view;

pub use build::{Build, Step, Workshop};
pub use devcontainer::DevContainer;
pub use error::{Error, Result};
pub use recipe::Recipe;
pub use reference::{Reference, archive_path, check_name};
pub use registry::{Logins, Registry};
pub use store::{Config, Held, Image, Store};
pub use view::View;

/// How far a pull or a load has come, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// What is being done.
    pub stage: &'static str,
    /// How much is done.
    pub done: u64,
    /// How much there is in all.
    pub total: u64,
}

/// Hears of [`Progress`], often and from several threads.
pub type OnProgress<'a> = &'a (dyn Fn(Progress) + Sync);
