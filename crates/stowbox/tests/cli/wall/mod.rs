//! The wall between a sandbox and its host.
