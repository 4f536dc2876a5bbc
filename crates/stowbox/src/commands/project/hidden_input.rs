//! Reads a secret's value from stdin, without echo on a terminal.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};
use stowbox_engine::secrets::{MAX_LENGTH, SecretString};
use stowbox_engine::{Cannot, Error, ErrorKind, Result, Stream};
use stowbox_util::text::decode;

use crate::stdin::Stdin;
use crate::ui::Ui;

const ACTION: &str = "read the value";
const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const CTRL_U: u8 = 0x15;
const BACKSPACE: u8 = 0x08;
const DELETE: u8 = 0x7f;

/// Returns the value, less a byte order mark and one final line end.
pub(super) fn read(ui: &Ui, name: &str) -> Result<SecretString> {
    let bytes = if io::stdin().is_terminal() { prompt(ui, name)? } else { read_piped()? };
    let text = decode(&bytes).map_err(|_| {
        Error::invalid(format_args!("the value of {name} is not UTF-8 text of up to 64 KiB"))
            .with_hint("Save it as UTF-8, or encode it in base64.")
    })?;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).into())
}

fn read_piped() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // Truncated input is still over the limit after decoding and trimming, so the engine refuses it.
    Stdin.take(4 * MAX_LENGTH as u64).read_to_end(&mut bytes).cannot(ACTION)?;
    Ok(bytes)
}

/// Reads a line in raw mode: canonical mode truncates long tokens, and Ctrl-C would leave echo off.
fn prompt(ui: &Ui, name: &str) -> Result<Vec<u8>> {
    let usual = tcgetattr(io::stdin()).cannot(ACTION)?;
    let mut hidden = usual.clone();
    hidden.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
    hidden.special_codes[SpecialCodeIndex::VMIN] = 1;
    tcsetattr(io::stdin(), OptionalActions::Now, &hidden).cannot(ACTION)?;
    let _ = ui.try_write(Stream::Stderr, format!("Value of {name} (not shown): ").as_bytes());
    let line = read_line(BufReader::new(Stdin));
    // Flushing discards the rest of a paste, which the shell would otherwise run.
    tcsetattr(io::stdin(), OptionalActions::Flush, &usual).cannot("restore the terminal")?;
    let _ = ui.try_write(Stream::Stderr, b"\n");
    line
}

fn read_line(mut terminal: impl BufRead) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    loop {
        let keys = terminal.fill_buf().cannot(ACTION)?;
        match keys {
            [] | [CTRL_C, ..] => return Err(Error::new(ErrorKind::Failed, "no value was given")),
            [b'\n' | b'\r' | CTRL_D, rest @ ..] if rest.trim_ascii().is_empty() => return Ok(line),
            [b'\n' | b'\r', ..] => {
                return Err(Error::invalid("more than one line was pasted")
                    .with_hint("Give a value of several lines from a file or a pipe."));
            }
            [BACKSPACE | DELETE, ..] => while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
            [CTRL_U, ..] => line.clear(),
            [key, ..] => line.push(*key),
        }
        terminal.consume(1);
    }
}
