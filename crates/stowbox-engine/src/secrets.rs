//! Stored secrets.
