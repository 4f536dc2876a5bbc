//! Bodies of any size, between a connection and the engine's blocking calls.
//!
//! Each side waits for the other, so a transfer takes a fixed amount of memory.

mod download;
mod form;
mod upload;

pub(crate) use download::{attachment, stream};
pub(crate) use form::Form;
pub(crate) use upload::Upload;
