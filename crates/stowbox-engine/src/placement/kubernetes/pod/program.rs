//! Brings stowbox's own program into the guest's container, whatever its image has.
//!
//! The program goes into the shared volume with its loader and libraries, so the image needs none.

use std::path::Path;
use std::{fs, io};

use stowbox_model::error::{Cannot, Result};

use super::volumes::SHARED;
use crate::keeper::loaded_libraries;

/// Copies the program as `stowbox`, its loader as `ld.so`, and each library under its own name.
pub(super) fn install(shared: &Path) -> Result<()> {
    let folder = shared.join("program");
    let copy = || -> io::Result<()> {
        fs::create_dir_all(&folder)?;
        for (source, name) in loaded_libraries()? {
            let target = if name.starts_with("ld-") { "ld.so" } else { &name };
            fs::copy(format!("{source}/{name}"), folder.join(target))?;
        }
        fs::copy("/proc/self/exe", folder.join("stowbox")).map(drop)
    };
    copy().cannot(format_args!("copy the program to {}", folder.display()))
}

/// Returns the command line that runs it in the guest's container.
pub(crate) fn command_in_guest() -> String {
    format!("{SHARED}/program/ld.so --library-path {SHARED}/program {SHARED}/program/stowbox")
}

/// A pod with no guest has no use for it.
pub(super) fn is_installed(shared: &Path) -> bool {
    shared.join("program").exists()
}
