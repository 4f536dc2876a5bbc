//! What the threads of a pod's first process share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::variables::Variables;
use stowbox_sandbox::Channel;

use crate::placement::kubernetes::calls::ServerClient;
use crate::run::handle::Run;
use crate::state::home::{Home, Lock};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const RETRY: Duration = Duration::from_secs(1);

/// Answers a server's question about the files of a run's workspace.
pub(crate) type FileHandler = fn(Variables, &RunId, &Channel) -> io::Result<()>;

pub(super) struct Pod {
    pub(super) home: Home,
    /// The run's variables, with the pod's own.
    pub(super) variables: Variables,
    pub(super) servers: Arc<ServerClient>,
    pub(super) serve_files: FileHandler,
    pub(super) id: RunId,
    /// Kubernetes has asked it to end.
    pub(super) is_evicted: Arc<AtomicBool>,
    /// The servers have given its run to another pod.
    pub(super) is_replaced: AtomicBool,
}

impl Pod {
    pub(super) fn load(&self) -> Result<Run> {
        let home = &self.home;
        Run::load(home, &self.id, home.lock(Lock::Run(&self.id))?)
    }

    pub(super) fn check_not_replaced(&self) -> Result<()> {
        match self.is_replaced.load(Ordering::SeqCst) {
            true => Err(Error::new(ErrorKind::Conflict, "this pod has been replaced")),
            false => Ok(()),
        }
    }
}
