//! `stowbox serve`, and the command line that works through it.

mod remote;
mod runs;
