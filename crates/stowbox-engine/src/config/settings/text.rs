//! Reads a small text file as editors save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use stowbox_model::error::{Cannot, Error, Result};
use stowbox_util::text::{decode, decode_lossy};

const MAX_SIZE: u64 = 1 << 20;

/// Reads a file or a pipe of up to 1 MiB. The text has no byte order mark, and lines end in `\n`.
pub(crate) fn read(path: &Path) -> Result<String> {
    read_open(File::open(path).cannot(format_args!("read {}", path.display()))?, path)
}

/// Like [`read`], for an open `file` that errors call `path`.
pub(super) fn read_open(file: File, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_SIZE + 1)
        .read_to_end(&mut bytes)
        .cannot(format_args!("read {}", path.display()))?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(Error::invalid(format_args!("{} is larger than 1 MiB", path.display())));
    }
    let text = decode_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let is_malformed = decode(&bytes).is_err();
    match text.find(|next| next == '\0' || is_malformed && next == char::REPLACEMENT_CHARACTER) {
        None => Ok(text),
        Some(offset) => Err(error_at(path, &text, offset, "this is not UTF-8 text")
            .with_hint("Save the file as UTF-8.")),
    }
}

/// Makes an error that names the line of `text` that holds `offset`.
pub(super) fn error_at(path: &Path, text: &str, offset: usize, fault: &str) -> Error {
    Error::invalid(format_args!("{}:{}: {fault}", path.display(), line_at(text, offset)))
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}
