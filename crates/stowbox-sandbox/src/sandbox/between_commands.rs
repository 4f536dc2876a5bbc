//! Isolates one command from the next in the same sandbox, as setup from the job.

use std::path::PathBuf;

use super::{Launcher, Sandbox};
use crate::error::Error;
use crate::protocol::{GuestRequest, LauncherRequest};

impl Sandbox {
    /// Kills every command and all that it has started. The sandbox lives on.
    pub fn kill_commands(&self) -> Result<(), Error> {
        self.ask(&GuestRequest::KillCommands).map(drop)
    }

    /// Sends all later writes under `folder` to the mount at `layer`, which holds the folders `files`
    /// and `work`, and which then disappears. No command may be running.
    pub fn copy_on_write(
        &self,
        launcher: Launcher,
        folder: PathBuf,
        layer: PathBuf,
    ) -> Result<(), Error> {
        // Where there can be no overlay, the folder is copied.
        launcher.channel.set_timeout(None).map_err(Error::Gone)?;
        self.run_in_namespaces(
            &launcher,
            Vec::new(),
            &LauncherRequest::CopyOnWrite { folder, layer },
        )
    }
}
