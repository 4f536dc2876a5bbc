//! File operations, imports and sync on a workspace's folders, from outside the sandbox.
//!
//! The folders are untrusted, and a sandbox may be changing them. So every
//! system call here names one entry of a folder that is already open, and the
//! kernel is never asked to follow a link.
//!
//! This crate knows nothing of sandboxes, checkpoints or where workspaces are kept.

#![forbid(unsafe_code)]

mod dir;
mod entry;
mod error;
mod folder;
mod folder_entry;
mod git;
pub mod git_credentials;
mod hash;
pub mod import;
mod lossy;
mod path;
mod relative;
mod report;
mod resolve;
mod staged;
mod swap;
pub mod sync;
mod tree;
mod walk;

pub use entry::{Entry, EntryKind};
pub use error::FileError;
pub use folder::{FileVersion, Folder};
pub use path::{Root, WorkspacePath};
pub use report::{Progress, SkipReason, Skipped};
pub use resolve::{MAX_LINKS, names_last_first};
pub use tree::{TreeSize, remove_tree};
