//! `stowbox serve`, and the command line that works through it.

mod files;
mod owners;
mod projects;
mod remote;
mod remote_workspaces;
mod runs;
mod transfers;
