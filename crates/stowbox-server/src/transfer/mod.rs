//! Streams bodies of any size between a connection and the engine's blocking calls.
//!
//! Both directions have backpressure, so a transfer takes a fixed amount of memory.

mod download;
mod form;
mod upload;

pub(crate) use download::{attachment, stream};
pub(crate) use form::Form;
pub(crate) use upload::Upload;
