//! Settings, stored secrets and learnings.
