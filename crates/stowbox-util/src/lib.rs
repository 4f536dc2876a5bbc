//! Small helpers that several of stowbox's crates need. None knows of sandboxes, runs or git.

pub mod text;
