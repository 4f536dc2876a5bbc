//! Asks the user a question on their terminal.

use std::io::{self, BufRead, BufReader, IsTerminal};

use stowbox_engine::{Cannot, Result, Stream};

use crate::attach::has_keyboard;
use crate::stdin::Stdin;
use crate::ui::Ui;

/// Says whether someone could see a question and answer it.
pub(crate) fn can_ask() -> bool {
    has_keyboard() && io::stderr().is_terminal()
}

/// Returns whether the answer is yes.
pub(crate) fn confirm(ui: &Ui, question: &str) -> Result<bool> {
    ui.write(Stream::Stderr, format!("{question} [y/N] ").as_bytes())?;
    let mut answer = String::new();
    BufReader::new(Stdin).read_line(&mut answer).cannot("read the answer")?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
