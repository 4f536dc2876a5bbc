//! Brings stowbox's own program into the guest's container, whatever its image has.
//!
//! The program goes into the shared volume with its loader and libraries, so the image needs none.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use super::volumes::SHARED;
use crate::model::error::{Cannot, Result};

/// Copies the program as `stowbox`, its loader as `ld.so`, and each library under its own name.
pub(super) fn install(shared: &Path) -> Result<()> {
    let folder = shared.join("program");
    let copy = || -> io::Result<()> {
        fs::create_dir_all(&folder)?;
        let maps = fs::read_to_string("/proc/self/maps")?;
        let mapped: BTreeSet<_> = maps
            .lines()
            .filter_map(|line| line.find('/').map(|at| Path::new(&line[at..])))
            .collect();
        for (path, name) in
            mapped.into_iter().filter_map(|path| Some((path, path.file_name()?.to_str()?)))
        {
            if name.contains(".so") {
                fs::copy(path, folder.join(if name.starts_with("ld-") { "ld.so" } else { name }))?;
            }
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
