//! The worker that processes one agent's mail. A lock allows one for each agent, across all
//! servers.

use serde::Serialize;
use stowbox_engine::mail::{Ledger, Mailbox};
use stowbox_engine::{Error, Result};

use crate::log::Log;
use crate::workspace_files::WorkspaceFiles;

/// The result of a flush.
#[derive(Debug, Default, Serialize)]
pub struct FlushReport {
    /// How many received mails were handled.
    pub handled: u32,
    /// How many mails were sent.
    pub sent: u32,
    /// Why mail could not be fetched, answered or sent.
    pub errors: Vec<Error>,
}

pub(crate) struct Worker<'a> {
    pub(crate) mailbox: &'a Mailbox,
    pub(crate) ledger: Ledger,
    pub(crate) workspace: WorkspaceFiles<'a>,
    pub(crate) log: Log<'a>,
    pub(crate) report: &'a mut FlushReport,
}

impl Worker<'_> {
    /// Runs `work` under the agent's mail lock. Returns `None` if another worker holds the lock.
    pub(crate) fn with_lock(
        mailbox: &Mailbox,
        log: Log,
        report: &mut FlushReport,
        work: impl FnOnce(&mut Worker) -> Result<()>,
    ) -> Result<Option<()>> {
        let done = mailbox.engine.alone(&format!("mail of {}", mailbox.account.workspace), || {
            let (ledger, workspace) = (mailbox.ledger()?, WorkspaceFiles::new(mailbox, log));
            work(&mut Worker { mailbox, ledger, workspace, log, report })
        });
        done?.transpose()
    }
}
