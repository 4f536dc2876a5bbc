//! `/data/MEMORY.md`, which the engine shows the agent at every turn.

use stowbox_engine::Result;
use stowbox_engine::mail::{Account, Mailbox};

use crate::Log;
use crate::desk::Desk;

const PATH: &str = "/data/MEMORY.md";

/// Returns what an agent remembers, which is nothing before its first mail.
pub fn memory(mailbox: &Mailbox) -> Result<String> {
    Desk::new(mailbox, Log::SILENT).text(PATH)
}

/// Replaces what an agent remembers.
pub fn set_memory(mailbox: &Mailbox, text: &str) -> Result<()> {
    let desk = Desk::new(mailbox, Log::SILENT);
    desk.set_up()?;
    desk.write(PATH, text)
}

/// Gives the memory its opening sections, unless it has them. What it held becomes its notes.
pub(crate) fn seed(desk: &Desk, Account { name, address, owner, .. }: &Account) -> Result<()> {
    let notes = desk.text(PATH)?;
    if notes.lines().any(|line| line.starts_with('#') && line.contains("Identity")) {
        return Ok(());
    }
    desk.write(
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
