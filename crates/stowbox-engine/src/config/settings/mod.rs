//! Settings: variables, the project's file and the user's, in that order of precedence.
//!
//! Each source becomes a list of checked values, and the lists are merged key by key. Every run reads
//! the settings, so for speed nothing here opens the database.

mod caller;
mod env_file;
mod file;
mod init;
mod keys;
mod merge;
mod schema;
mod search;
mod setting;
mod shown;
mod stored;
pub(crate) mod text;
mod trust;
mod variables;

pub use caller::Settings;
pub use env_file::read_env_file;
pub use schema::schema;
pub use shown::ShownSetting;
pub use trust::{KeyChange, Proposal};
