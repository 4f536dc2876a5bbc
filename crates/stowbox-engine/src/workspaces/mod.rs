//! What can be done with workspaces, running or not.
