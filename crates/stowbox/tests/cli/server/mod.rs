//! `stowbox serve`, and the command line that works through it.

mod access;
mod confinement;
mod every_route;
mod files;
mod grants;
mod masking;
mod metrics;
mod outages;
mod owners;
mod private;
mod projects;
mod remote;
mod remote_workspaces;
mod runs;
mod streams;
mod transfers;
mod webhook;
