//! The worker that processes one agent's mail. A lock allows one for each agent, across all
//! servers.

use serde::Serialize;
use stowbox_engine::mail::{MailStore, Mailbox};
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
    pub(crate) store: MailStore,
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
        let done =
            mailbox.engine.try_exclusive(&format!("mail of {}", mailbox.account.workspace), || {
                let (store, workspace) = (mailbox.store()?, WorkspaceFiles::new(mailbox, log));
                work(&mut Worker { mailbox, store, workspace, log, report })
            });
        done?.transpose()
    }
}
