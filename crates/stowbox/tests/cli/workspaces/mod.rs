//! Workspaces: files, checkpoints, buckets and sync.
