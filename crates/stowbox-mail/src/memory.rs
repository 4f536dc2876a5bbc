//! `/data/MEMORY.md`, which the engine shows the agent at every turn.

use stowbox_engine::Result;
use stowbox_engine::mail::{Account, Mailbox};

use crate::log::Log;
use crate::workspace_files::WorkspaceFiles;

const PATH: &str = "/data/MEMORY.md";

/// Returns an agent's memory, which is empty before its first mail.
pub fn memory(mailbox: &Mailbox) -> Result<String> {
    WorkspaceFiles::new(mailbox, Log::SILENT).text(PATH)
}

/// Replaces an agent's memory.
pub fn set_memory(mailbox: &Mailbox, text: &str) -> Result<()> {
    let workspace = WorkspaceFiles::new(mailbox, Log::SILENT);
    workspace.set_up()?;
    workspace.write(PATH, text)
}

/// Adds the memory's opening sections if they are missing. Existing text moves under Notes.
pub(crate) fn seed(
    workspace: &WorkspaceFiles,
    Account { name, address, owner, .. }: &Account,
) -> Result<()> {
    let notes = workspace.text(PATH)?;
    if notes.lines().any(|line| line.starts_with('#') && line.contains("Identity")) {
        return Ok(());
    }
    workspace.write(
        PATH,
        &format!(
            include_str!("memory.md"),
            name = name,
            address = address,
            owner = owner,
            notes = notes
        ),
    )
}
