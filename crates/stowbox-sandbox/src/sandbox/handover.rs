//! What lets a sandbox pass from one command to another that must not share its rights.

use std::path::PathBuf;

use super::{Launcher, Sandbox};
use crate::error::Error;
use crate::protocol::{Errand, Request};

impl Sandbox {
    /// Kills every command and all that it has started. The sandbox lives on.
    pub fn kill_commands(&self) -> Result<(), Error> {
        self.ask(&Request::KillCommands).map(drop)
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
        self.send_in(&launcher, Vec::new(), &Errand::CopyOnWrite { folder, layer })
    }
}
