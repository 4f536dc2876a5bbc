//! Checkpoints of workspaces, kept in a local folder and optionally in a bucket.
//!
//! A [`Store`] holds the history of each workspace. The caller says where a workspace's [`Folder`]s
//! are at each call, and knows nothing of sandboxes, git or the state database. The process may be
//! killed at any instant: a history then has the checkpoint whole, or does not have it.
//!
//! ```
//! use stowbox_snapshot::{Folder, Root, Store};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let (state, code) = (scratch.path().join("store"), scratch.path().join("code"));
//! # std::fs::create_dir(&code)?;
//! let store = Store::open(state, None);
//! let folders = [Folder::new(Root::Project, &code)];
//!
//! std::fs::write(code.join("notes.txt"), "first")?;
//! let first = store.checkpoint("demo", &folders, "start".into())?.checkpoint;
//! std::fs::write(code.join("notes.txt"), "second")?;
//!
//! store.rewind("demo", &first.id, &folders, "undo".into())?;
//! assert_eq!(std::fs::read_to_string(code.join("notes.txt"))?, "first");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `docs/format.md` describes what is stored.

#![forbid(unsafe_code)]

mod bucket;
mod checkpoint;
mod disk;
mod error;
mod folders;
mod format;
mod history;
mod packs;
mod progress;
mod prune;
mod removal;
mod retention;
mod snapshot;
mod store;
mod threads;
mod transfer;
mod unpushed;
mod verify;

pub use bucket::Bucket;
pub use checkpoint::{CheckpointOptions, CheckpointOutcome};
pub use error::Error;
pub use folders::watcher::Watcher;
pub use folders::{Folder, Root, Skipped};
pub use format::head::{Checkpoint, Note};
pub use progress::{Progress, Unit};
pub use prune::{Prune, Pruned};
pub use removal::UploadReceipt;
pub use retention::Retention;
pub use snapshot::diff::{Change, ChangeStatus};
pub use snapshot::{Kind, ListedEntry, Snapshot};
pub use store::{Store, StoredWorkspace};
pub use transfer::{Pulled, Uploaded};
pub use verify::{StoreFault, Verified};
