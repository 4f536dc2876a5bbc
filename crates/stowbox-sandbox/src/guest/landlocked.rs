//! Confines a host program with Landlock and seccomp, where namespaces are unavailable.
//!
//! The program sees the host's paths, but can open only system files and its own folders. It cannot
//! create sockets, send signals or leave its process group.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, exit};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, path_beneath_rules,
};

use super::{binds, filters};
use crate::spec::Spec;

const EXIT_CANNOT_EXECUTE: i32 = 126;

/// Builds a command that runs `argv` confined, able to write only `writable`. It re-executes this
/// binary with `argument`, on which `main` must call [`landlock_main`]. Start it in its own process
/// group.
pub fn landlock_command(argument: &str, writable: &[&Path], argv: &[String]) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(argument).args(writable).arg("--").args(argv).env_clear();
    command
}

/// The entry point for [`landlock_command`]. `words` are the arguments after `argument`.
pub fn landlock_main(mut words: impl Iterator<Item = OsString>) -> ! {
    let writable = words.by_ref().take_while(|word| word != "--").map(PathBuf::from).collect();
    let confined = (restrict(writable).map_err(io::Error::other)).and_then(|()| {
        [filters::ALLOW, filters::REFUSE, filters::LANDLOCKED]
            .into_iter()
            .try_for_each(filters::apply)
    });
    let error = match confined {
        Ok(()) => Command::new(words.next().unwrap_or_default()).args(words).exec(),
        Err(error) => error,
    };
    let _ = writeln!(io::stderr(), "cannot run a confined program: {error}");
    exit(EXIT_CANNOT_EXECUTE)
}

fn restrict(mut writable: Vec<PathBuf>) -> Result<(), RulesetError> {
    let system = Spec::host_image().binds.into_iter().map(|bind| bind.source);
    let readable = system.chain(["/etc/passwd", "/etc/group"].map(PathBuf::from));
    writable.extend(binds::devices(false).map(|device| device.source));
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(ABI::V6))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI::V6)))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(ABI::V6)))?
        .restrict_self()
        .map(drop)
}
