//! Starts this program again, as one of its internal processes.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use stowbox_sandbox::Channel;

/// Prepares another process of this program that holds nothing of ours but `channel`.
pub(crate) fn own_program(argument: &str, channel: Channel) -> Command {
    // This path still works after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("stowbox").arg(argument).env_clear().current_dir("/");
    command.stdin(OwnedFd::from(channel)).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
