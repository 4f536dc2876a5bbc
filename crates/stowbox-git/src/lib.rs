//! Git for stowbox.

#![forbid(unsafe_code)]
