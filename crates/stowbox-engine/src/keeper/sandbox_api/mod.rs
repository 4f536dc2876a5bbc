//! The keeper's side of the sandbox API: background processes, files, samples and pausing.

pub(super) mod calls;
mod command;
mod files;
mod processes;
mod samples;
