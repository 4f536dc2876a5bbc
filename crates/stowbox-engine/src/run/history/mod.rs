//! A workspace's checkpoints: taking, restoring, uploading and removing them.
//!
//! Invariant: folders are rewritten only once all that they hold is in a checkpoint.
//!
//! Nothing here takes the workspace's lock unless it says so. Callers hold that lock, or are the
//! run that occupies the workspace.

mod catch_up;
mod checkpoints;
mod cleanup;
mod ignored;
mod left_out;
mod pending;
mod rewind;
mod runs;
mod store;
mod sync;
mod undo;
mod unpushed;

pub(crate) use cleanup::delete_packs_later;
pub use ignored::ignored_in;
pub use left_out::IGNORED_LIST;
pub(crate) use pending::{free_packs, free_unneeded, has_removal_due, reclaim};
pub(crate) use rewind::{CONVERSATION, is_rewound_since_end, rewind_after};
pub(crate) use runs::{
    RUN_LABEL, bring_up_to_date, checkpoint, note_of, sync, unknown_in_outage, upload,
};
pub(crate) use store::{History, open_store, stored_as};
pub(crate) use sync::sync_setting;
pub(crate) use undo::undo_project;
