//! Pulls, loads and unpacks OCI images.

#![forbid(unsafe_code)]
