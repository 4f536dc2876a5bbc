//! What agents propose, and people approve, for later runs.
