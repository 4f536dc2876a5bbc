//! Reads a zip as a sequence of entries. Its directory is charged to the budget first.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::tz::Offset;
use rustix::fs::FileType;
use zip::read::ZipFile;
use zip::{ExtraField, HasZipMetadata, System, ZipArchive};

use super::context::{ReadContext, Visit};
use super::error::ImportError;
use super::item::{Attributes, ExactLength, Item, Kind, plain_path, with_progress};
use crate::Progress;
use crate::folder::{FILE_MODE, FOLDER_MODE};

/// Longer than the kernel accepts, so that a target cut here is refused.
const MAX_TARGET_BYTES: u64 = 4096;

pub(super) fn read(
    file: &File,
    context: ReadContext<'_>,
    visit: &mut Visit<'_>,
) -> Result<ControlFlow<()>, ImportError> {
    let failed = |error: zip::result::ZipError| context.failed(io::Error::other(error));
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(failed)?;
    let mut current = Progress { done: 0, total: 0 };
    context.budget.charge(archive.len() as u64, 0)?;
    for index in 0..archive.len() {
        let size = archive.by_index_raw(index).map_err(failed)?.size();
        context.budget.charge(0, size)?;
        current.total = current.total.saturating_add(size);
    }
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(failed)?;
        let path = plain_path(&name(&entry))?;
        let (modified, is_dir) = (modified(&entry), entry.is_dir());
        let default_mode = if is_dir { FOLDER_MODE } else { FILE_MODE };
        let mode = entry.unix_mode().filter(|mode| *mode != 0 && !is_from_dos(&entry));
        let mode = mode.unwrap_or(default_mode);
        let content = ExactLength { left: entry.size(), inner: entry };
        let mut content = with_progress(content, &mut current, context.progress);
        let kind = match FileType::from_raw_mode(mode) {
            kind if is_dir || kind == FileType::Directory => Kind::Folder,
            FileType::RegularFile | FileType::Unknown => Kind::File(&mut content),
            FileType::Symlink => {
                let mut target = Vec::new();
                let read = content.by_ref().take(MAX_TARGET_BYTES).read_to_end(&mut target);
                read.map_err(|error| context.failed(error))?;
                Kind::Link(OsString::from_vec(target).into())
            }
            _ => Kind::Special,
        };
        if visit(Item { path, kind, attributes: Attributes { mode, modified } })?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn is_from_dos(entry: &ZipFile<'_, impl Read>) -> bool {
    entry.get_metadata().system == System::Dos
}

/// Unix tools write a name's bytes as they are. Windows tools may use a code page, and backslashes.
fn name(entry: &ZipFile<'_, impl Read>) -> PathBuf {
    if is_from_dos(entry) {
        str::from_utf8(entry.name_raw()).unwrap_or(entry.name()).replace('\\', "/").into()
    } else {
        OsString::from_vec(entry.name_raw().to_vec()).into()
    }
}

/// Prefers the Unix time. The DOS time has no zone, and is taken as UTC.
fn modified(entry: &ZipFile<'_, impl Read>) -> Option<Timestamp> {
    for field in entry.extra_data_fields() {
        if let ExtraField::ExtendedTimestamp(times) = field
            && let Some(seconds) = times.mod_time()
        {
            return Timestamp::from_second(seconds.into()).ok();
        }
    }
    let dos = entry.last_modified()?;
    let [month, day, hour, minute, second] =
        [dos.month(), dos.day(), dos.hour(), dos.minute(), dos.second()].map(u8::cast_signed);
    let time =
        jiff::civil::DateTime::new(dos.year().cast_signed(), month, day, hour, minute, second, 0);
    Offset::UTC.to_timestamp(time.ok()?).ok()
}
