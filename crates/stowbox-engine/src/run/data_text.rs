//! Reads the text files that a sandbox keeps in `/data`.

use std::io::Read;

use stowbox_files::{FileError, Folder, Root};
use stowbox_model::error::{Cannot, Result};
use stowbox_util::text::decode_lossy;

use super::handle::Run;

/// A longer text would crowd out an agent's task, and fit in no pull request.
const MAX_BYTES: usize = 64 << 10;

/// Opens `/data`, so that no link leads out of it.
pub(crate) fn folder(run: &Run) -> Result<Folder> {
    Ok(Folder::open(&run.workspace.folder(Root::Data), Root::Data)?)
}

/// Returns the start of a text file, and whether there is more.
pub(crate) fn read(run: &Run, name: &str) -> Result<Option<(String, bool)>> {
    let file = match folder(run)?.read(name) {
        Err(FileError::NotFound { .. }) => return Ok(None),
        file => file?,
    };
    let mut bytes = Vec::new();
    let mut start = file.take(MAX_BYTES as u64 + 1);
    start.read_to_end(&mut bytes).cannot(format_args!("read /data/{name}"))?;
    let text = decode_lossy(&bytes[..bytes.len().min(MAX_BYTES)]);
    Ok(Some((text.replace("\r\n", "\n").replace('\0', ""), bytes.len() > MAX_BYTES)))
}

/// Returns the start of a text file, which is empty if there is none. A cut within a word could
/// halve a secret, which the scanner would then miss.
pub(crate) fn read_whole_words(run: &Run, name: &str) -> Result<String> {
    let (mut text, is_cut) = read(run, name)?.unwrap_or_default();
    text.truncate(text.rfind(char::is_whitespace).filter(|_| is_cut).unwrap_or(text.len()));
    Ok(text)
}
