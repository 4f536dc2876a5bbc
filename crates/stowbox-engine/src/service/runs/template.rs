//! Sandboxes that a model asks for, all made from one request that its user wrote.
//!
//! Invariant: nothing that was written in one sandbox gives a later one more than the first had.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use stowbox_model::error::{Error, Result};
use stowbox_model::protocol::Attachment;
use stowbox_model::record::Record;
use stowbox_model::request::image::ImageSource;
use stowbox_model::request::setup::Setup;
use stowbox_model::request::{Mount, RunRequest, SandboxSpec};

use super::Runs;
use crate::config::request_paths;
use crate::service::engine::Engine;
use crate::service::session::SandboxGuard;

/// A request from which any number of sandboxes start.
pub struct SandboxTemplate {
    engine: Engine,
    /// Its host paths are canonical.
    request: RunRequest,
    has_been_used: AtomicBool,
}

impl Runs<'_> {
    /// Checks `request`, and resolves its host paths now.
    pub fn template(&self, mut request: RunRequest) -> Result<SandboxTemplate> {
        request.check(false)?;
        request_paths::resolve(&mut request, &self.engine.cwd, &self.engine.home)?;
        Ok(SandboxTemplate { engine: self.engine.clone(), request, has_been_used: false.into() })
    }
}

impl SandboxTemplate {
    /// Returns what every sandbox is given.
    pub fn request(&self) -> &RunRequest {
        &self.request
    }

    /// Starts a sandbox that cannot outlive this process, and returns when it is up. One that
    /// `replaces` an ended one gets its workspace and its branch.
    pub fn start(
        &self,
        task: Option<String>,
        replaces: Option<&Record>,
    ) -> Result<(Record, SandboxGuard)> {
        self.check_paths_are_unmoved()?;
        let mut request = self.request.clone();
        let RunRequest { job, git, sandbox, internal } = &mut request;
        job.task = task.or(job.task.take());
        if let Some(earlier) = replaces {
            internal.lineage.is_workspace_unnamed = sandbox.workspace.is_none();
            sandbox.workspace = Some(earlier.workspace.clone());
            git.branch = earlier.branch.clone().or(git.branch.take());
        }
        let is_fresh = sandbox.workspace.is_none()
            && git.branch.is_none()
            && sandbox.dir.is_none()
            && sandbox.home.is_none()
            && sandbox.mounts.iter().all(|mount| !mount.writable);
        if self.has_been_used.load(Ordering::SeqCst) && !is_fresh {
            // Setup runs the project's own scripts with every public host open.
            sandbox.setup = Setup::None;
            if let Some(ImageSource::DevContainer(None)) =
                sandbox.image.as_deref().map(ImageSource::of)
            {
                return Err(Error::conflict(
                    "the project names its image, and an earlier sandbox may have changed that",
                ));
            }
        }
        let started =
            SandboxGuard::wait_until_up(self.engine.runs().start(request, Attachment::Tethered)?)?;
        self.has_been_used.store(true, Ordering::SeqCst);
        Ok(started)
    }

    /// A sandbox that may write in a host folder can turn a path below it into a link.
    fn check_paths_are_unmoved(&self) -> Result<()> {
        let SandboxSpec { dir, home, mounts, .. } = &self.request.sandbox;
        let mut paths = dir.iter().chain(home).chain(mounts.iter().filter_map(Mount::host_path));
        match paths.find(|path: &&PathBuf| !path.canonicalize().is_ok_and(|real| real == **path)) {
            Some(path) => Err(Error::conflict(format_args!(
                "{} has been removed, or replaced by a link",
                path.display()
            ))),
            None => Ok(()),
        }
    }
}
