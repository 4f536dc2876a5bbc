//! Git LFS: files that commits hold as pointers, while their content is transferred separately.
//!
//! Content from the remote is stored with the mirror. The agent's content is stored in the run's
//! repository, and is uploaded only for validated commits, just before they are pushed.
//!
//! Invariant: no pointer is pushed unless the remote has its content.

mod client;
mod files;
mod pointer;
mod store;
mod transfer;

pub(crate) use self::files::lfs_paths_in;
pub(crate) use self::pointer::{MAX_CONTENT, Pointer};
