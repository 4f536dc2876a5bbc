//! Reads a tar or tar.gz as a sequence of entries, in one pass.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::ControlFlow;

use flate2::bufread::GzDecoder;
use jiff::{SignedDuration, Timestamp};
use tar::EntryType;

use super::context::{ReadContext, Visit};
use super::error::ImportError;
use super::item::{Attributes, ExactLength, Item, Kind, ObservedReader};
use super::item::{plain_path, truncated, with_progress};
use crate::Progress;
use crate::folder::{BUFFER_BYTES, FILE_MODE};

/// The most that may describe one entry. The `tar` crate holds all of it in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Tells whether the file begins with a tar header, which has no magic number but a checksum.
pub(super) fn is_tar(mut file: &File, gzip: bool) -> io::Result<bool> {
    file.rewind()?;
    let mut block = Vec::new();
    decompress(file, gzip).take(512).read_to_end(&mut block)?;
    if block.len() < 512 {
        return Ok(false);
    }
    let declared = tar::Header::from_byte_slice(&block).cksum().ok();
    block[148..156].fill(b' ');
    Ok(declared == Some(block.iter().copied().map(u32::from).sum()))
}

pub(super) fn read(
    mut file: &File,
    gzip: bool,
    context: ReadContext<'_>,
    visit: &mut Visit<'_>,
) -> Result<ControlFlow<()>, ImportError> {
    let failed = |error: io::Error| context.failed(error);
    file.rewind().map_err(failed)?;
    let mut current = Progress { done: 0, total: file.metadata().map_err(failed)?.len() };
    // This counts while the `tar` crate reads headers, and is `None` while we read content.
    let header_bytes = Cell::new(None);
    let observe = |count: u64| match header_bytes.get() {
        Some(_) if count == 0 => Err(truncated()),
        Some(bytes) if bytes + count > MAX_HEADER_BYTES => {
            Err(io::Error::other("an entry's header is past the limit of 1 MiB"))
        }
        bytes => {
            header_bytes.set(bytes.map(|bytes| bytes + count));
            Ok(())
        }
    };
    let inner = decompress(with_progress(file, &mut current, context.progress), gzip);
    let mut archive = tar::Archive::new(ObservedReader { inner, observe });
    let mut entries = archive.entries().map_err(failed)?;
    loop {
        header_bytes.set(Some(0));
        let next = entries.next();
        let header_size = header_bytes.take().unwrap_or(0);
        let Some(mut entry) = next.transpose().map_err(failed)? else { break };
        context.budget.charge(1, entry.size().saturating_add(header_size))?;
        if entry.header().entry_type() != EntryType::XGlobalHeader
            && visit_entry(&mut entry, context, visit)?.is_break()
        {
            return Ok(ControlFlow::Break(()));
        }
        io::copy(&mut entry, &mut io::sink()).map_err(failed)?;
    }
    // The checksum of a gzip stream comes after the tar's padding.
    io::copy(&mut archive.into_inner().take(MAX_HEADER_BYTES), &mut io::sink()).map_err(failed)?;
    Ok(ControlFlow::Continue(()))
}

fn visit_entry(
    entry: &mut tar::Entry<'_, impl Read>,
    context: ReadContext<'_>,
    visit: &mut Visit<'_>,
) -> Result<ControlFlow<()>, ImportError> {
    let failed = |error: io::Error| context.failed(error);
    let path = plain_path(&entry.path().map_err(failed)?)?;
    let attributes = attributes(entry).map_err(failed)?;
    let target = entry.link_name().map_err(failed)?.unwrap_or_default().into_owned();
    let mut content;
    let kind = match entry.header().entry_type() {
        EntryType::Directory => Kind::Folder,
        EntryType::Symlink => Kind::Link(target),
        EntryType::Link => match plain_path(&target) {
            Ok(target) => Kind::HardLink(target),
            Err(_) => return Err(ImportError::Escapes { entry: path }),
        },
        // The oldest format marks a folder by its name alone.
        _ if entry.path_bytes().ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            content = ExactLength { left: entry.size(), inner: entry };
            Kind::File(&mut content)
        }
        _ => Kind::Special,
    };
    visit(Item { path, kind, attributes })
}

fn attributes(entry: &mut tar::Entry<'_, impl Read>) -> io::Result<Attributes> {
    let mode = entry.header().mode().unwrap_or(FILE_MODE);
    let seconds = entry.header().mtime().ok().map(u64::cast_signed);
    let mut modified = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if extension.key_bytes() == b"mtime" {
            modified = extension.value().ok().and_then(pax_time).or(modified);
        } else if extension.key_bytes().starts_with(b"GNU.sparse.") {
            // Its content is a map of the holes and then the rest, which must not pass for the file.
            return Err(io::Error::other("sparse files in the pax format are not supported"));
        }
    }
    Ok(Attributes { mode, modified })
}

/// Parses decimal seconds, such as `-1.25`.
fn pax_time(text: &str) -> Option<Timestamp> {
    Timestamp::from_duration(format!("{text}s").parse::<SignedDuration>().ok()?).ok()
}

fn decompress<'a>(packed: impl Read + 'a, gzip: bool) -> Box<dyn Read + 'a> {
    let packed = BufReader::with_capacity(BUFFER_BYTES, packed);
    if gzip { Box::new(Gunzip(Some(GzDecoder::new(packed)))) } else { Box::new(packed) }
}

/// Reads gzip members in a row. Unlike `MultiGzDecoder`, it accepts the zeros that bsdtar pads with.
struct Gunzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let more = member.get_mut().fill_buf()?.first() == Some(&0x1f);
            self.0 = self.0.take().filter(|_| more).map(|done| GzDecoder::new(done.into_inner()));
        }
        Ok(0)
    }
}
