//! Where a download goes: stdout, or a file that is replaced only once all has arrived.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use stowbox_engine::workspaces::Content;
use stowbox_engine::{Cannot, Error, Result, Stream};

use super::ProgressUi;
use crate::ui::Ui;

/// Writes `content` to `file`, or as `name` into it if that is a folder, or to stdout if it is `-`.
pub(super) fn download(
    screen: &ProgressUi,
    content: Content,
    file: &Path,
    name: &OsStr,
) -> Result<()> {
    if file != Path::new("-") {
        let is_folder = file.is_dir() || file.as_os_str().as_encoded_bytes().ends_with(b"/");
        let file = if is_folder { file.join(name) } else { file.into() };
        save(content, &file, &screen.engine.host().resolve_path(&file)?)?;
        return screen
            .finish()
            .result(&serde_json::json!({"file": file.to_string_lossy()}), String::new);
    }
    if screen.ui.json {
        return Err(Error::invalid("a file's bytes are not JSON")
            .with_hint("Name a FILE to write, or leave out --json."));
    }
    to_stdout(screen, |out| content.write_to(out))
}

/// Streams the output of `write` to stdout, byte for byte.
pub(super) fn to_stdout(
    screen: &ProgressUi,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    if io::stdout().is_terminal() {
        screen.finish();
    }
    buffered(Stdout(screen.ui), write)
}

fn buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(256 << 10, out);
    write(&mut out)?;
    out.flush().cannot("write the output")
}

/// Writes `file` atomically. `named` is the path as the user gave it, for error messages.
fn save(content: Content, named: &Path, file: &Path) -> Result<()> {
    let action = format!("write {}", named.display());
    let existing = fs::metadata(file).ok();
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        // A device or a pipe cannot be replaced.
        let out = File::options().write(true).open(file).cannot(&action)?;
        return buffered(out, |out| content.write_to(out));
    }
    let partial = file.with_file_name(format!(".stowbox-{}.part", std::process::id()));
    let out = File::create_new(&partial).cannot(&action)?;
    let saved = existing
        .map_or(Ok(()), |found| out.set_permissions(found.permissions()))
        .cannot(&action)
        .and_then(|()| buffered(&out, |out| content.write_to(out)))
        .and_then(|()| out.sync_all().and_then(|()| fs::rename(&partial, file)).cannot(&action));
    saved.inspect_err(|_| drop(fs::remove_file(&partial)))
}

struct Stdout<'a>(&'a Ui);

impl Write for Stdout<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(Stream::Stdout, bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
