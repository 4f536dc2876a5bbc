//! Unpacks layers over each other into one folder.
//!
//! Invariant: nothing outside that folder is touched. The kernel resolves the folders of every path
//! with it as the root, and the last name of a path is never followed.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, chmodat, fchmod, fstat, linkat, mkdirat, open,
    openat, openat2, readlinkat, statat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use tar::{Archive, Entry, EntryType};

use crate::error::{Error, IoContext, Result};
use crate::view::MAX_LINKS;

pub(crate) const MAX_BYTES: u64 = 64 << 30;
const MAX_ENTRIES: u64 = 5_000_000;
const MAX_DEPTH: usize = 128;
/// The tar reader keeps an entry's long names and attributes in memory.
pub(crate) const MAX_HEADER: u64 = 1 << 20;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// Decompresses gzip or zstd, detected by magic bytes, since media types can be wrong.
pub(crate) fn decompress<'a>(content: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut content = BufReader::with_capacity(128 << 10, content);
    Ok(match content.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(content)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(content)?)
        }
        _ => Box::new(content),
    })
}

pub(crate) struct LayerUnpacker {
    root: OwnedFd,
    /// The entries that the current layer has written, as a folder's inode and a name. Its
    /// whiteouts skip them.
    written: HashSet<(u64, OsString)>,
    /// The parent folders of those entries, which a layer need not list.
    passed: HashSet<PathBuf>,
    size_so_far: LayerSize,
}

/// The bytes and entries of one layer so far.
#[derive(Default)]
pub(crate) struct LayerSize {
    bytes: u64,
    entries: u64,
}

impl LayerSize {
    /// Counts an entry before it is written, and fails if that exceeds the limits.
    pub(crate) fn count(&mut self, size: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        self.entries += 1;
        if self.bytes > MAX_BYTES || self.entries > MAX_ENTRIES {
            return Err(io::Error::other("it holds over 64 GiB or 5 million files"));
        }
        Ok(())
    }
}

impl LayerUnpacker {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let root = open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let root = root.cannot(format_args!("open {}", folder.display()))?;
        Ok(Self {
            root,
            written: HashSet::new(),
            passed: HashSet::new(),
            size_so_far: LayerSize::default(),
        })
    }

    /// Unpacks an uncompressed tar over the earlier layers.
    pub(crate) fn apply(&mut self, layer: impl Read) -> Result<()> {
        self.written.clear();
        self.passed.clear();
        let remaining = Cell::new(MAX_HEADER);
        let mut archive = Archive::new(LimitedReader(layer, &remaining));
        for entry in archive.entries().cannot("read a layer")? {
            let mut entry = entry.map_err(|error| match remaining.get() {
                0 => Error::unusable("an entry's header is over 1 MiB"),
                _ => Error::unusable(format_args!("a layer is no whole tar file ({error})")),
            })?;
            self.size_so_far.count(entry.size()).map_err(Error::unusable)?;
            remaining.set(u64::MAX);
            let path = inside(&entry.path_bytes());
            if path.components().count() > MAX_DEPTH {
                return Err(Error::unusable(format_args!(
                    "a path is over {MAX_DEPTH} folders deep"
                )));
            }
            (self.write(&path, &mut entry).and_then(|()| io::copy(&mut entry, &mut io::sink())))
                .cannot(format_args!("unpack /{}", path.display()))?;
            remaining.set(MAX_HEADER);
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let folder = self.folder(parent, MAX_LINKS)?;
        self.pass_through(parent)?;
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => return self.clear_lower(&folder),
            Some(b"" | b"." | b"..") => return Ok(()),
            Some(hidden) => return self.remove_lower(&folder, OsStr::from_bytes(hidden)),
            None => self.written.insert((fstat(&folder)?.st_ino, name.into())),
        };

        let mode = entry.header().mode().unwrap_or(0o644) & 0o1777;
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        // The oldest tars mark a folder only by its last character.
        if kind.is_dir() || (kind.is_file() && entry.path_bytes().ends_with(b"/")) {
            if !is_folder(&folder, name) {
                remove(&folder, name)?;
                mkdirat(&folder, name, Mode::RWXU)?;
            }
            return Ok(chmodat(&folder, name, Mode::from(mode | 0o700), AtFlags::empty())?);
        }
        if kind.is_hard_link() && inside(&target) == path {
            return Ok(());
        }
        remove(&folder, name)?;
        match kind {
            EntryType::Symlink => symlinkat(&*target, &folder, name)?,
            EntryType::Link => {
                let target = inside(&target);
                let (from, old) = target.parent().zip(target.file_name()).ok_or(Errno::ISDIR)?;
                linkat(self.open(from)?, old, &folder, name, AtFlags::empty())?;
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(&folder, name, flags, Mode::RUSR)?);
                if io::copy(entry, &mut file)? < entry.size() {
                    return Err(io::Error::other("the archive ends in the middle of it"));
                }
                fchmod(&file, Mode::from(mode | 0o400))?;
                // Python's compiled files hold their sources' times.
                let age = Duration::from_secs(entry.header().mtime().unwrap_or(0));
                SystemTime::UNIX_EPOCH
                    .checked_add(age)
                    .map(|at| file.set_modified(at))
                    .transpose()?;
            }
            // A sandbox has its own devices, and a pipe holds nothing.
            _ => {}
        }
        Ok(())
    }

    fn open(&self, folder: &Path) -> rustix::io::Result<OwnedFd> {
        let (path, flags) = (Path::new(".").join(folder), OFlags::DIRECTORY | OFlags::CLOEXEC);
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        // A rename anywhere on the host can interrupt the lookup.
        let tries = std::iter::repeat_with(|| {
            openat2(&self.root, &path, flags | OFlags::PATH, Mode::empty(), resolve)
        });
        tries.take(1000).find(|tried| !matches!(tried, Err(Errno::AGAIN))).ok_or(Errno::AGAIN)?
    }

    /// Opens a folder, and makes it if the archive has not listed it.
    fn folder(&mut self, path: &Path, links_left: u32) -> io::Result<OwnedFd> {
        match (self.open(path), path.parent(), path.file_name()) {
            (Err(Errno::NOENT), Some(parent), Some(name)) if links_left > 0 => {
                let above = self.folder(parent, links_left)?;
                if let Ok(target) = readlinkat(&above, name, Vec::new()) {
                    let target = parent.join(OsStr::from_bytes(target.as_bytes()));
                    self.folder(&target, links_left - 1)?;
                } else {
                    mkdirat(&above, name, Mode::RWXU)?;
                    chmodat(&above, name, Mode::from(0o755), AtFlags::empty())?;
                    self.written.insert((fstat(&above)?.st_ino, name.into()));
                }
                Ok(self.open(path)?)
            }
            (opened, ..) => Ok(opened?),
        }
    }

    fn pass_through(&mut self, mut folder: &Path) -> io::Result<()> {
        while let Some((above, name)) = folder.parent().zip(folder.file_name())
            && self.passed.insert(folder.into())
        {
            self.written.insert((fstat(self.open(above)?)?.st_ino, name.into()));
            self.size_so_far.entries += 1;
            folder = above;
        }
        Ok(())
    }

    /// Removes what earlier layers left in `folder`.
    fn clear_lower(&self, folder: &OwnedFd) -> io::Result<()> {
        let entries: Vec<_> = fs::read_dir(path_of(folder))?.collect::<io::Result<_>>()?;
        entries.iter().try_for_each(|entry| self.remove_lower(folder, &entry.file_name()))
    }

    fn remove_lower(&self, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        if !self.written.contains(&(fstat(folder)?.st_ino, name.into())) {
            return remove(folder, name);
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(folder, name, flags, Mode::empty()).map_or(Ok(()), |own| self.clear_lower(&own))
    }
}

fn inside(path: &[u8]) -> PathBuf {
    normalize(Path::new(OsStr::from_bytes(path)))
}

fn is_folder(folder: &OwnedFd, name: &OsStr) -> bool {
    statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

fn remove(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::remove_dir_all(path_of(folder).join(name)),
        Err(Errno::NOENT) => Ok(()),
        other => Ok(other?),
    }
}

fn path_of(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// A reader that fails once it has read as many bytes as the `Cell` held.
pub(crate) struct LimitedReader<'a, R>(pub(crate) R, pub(crate) &'a Cell<u64>);

impl<R: Seek> Seek for LimitedReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.get() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = (&mut self.0).take(self.1.get()).read(buffer)?;
        self.1.set(self.1.get() - count as u64);
        Ok(count)
    }
}

/// Normalises a path from an archive, so that `..` cannot climb out of its root.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// Makes a layer of `NAME`, `NAME->LINK` and `NAME=>HARD_LINK`, whose names are not normalised.
    fn layer(entries: &[&str]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for entry in entries {
            let link = |arrow, kind| entry.split_once(arrow).map(|(name, to)| (name, to, kind));
            let link = link("->", EntryType::Symlink).or(link("=>", EntryType::Link));
            let (name, to, kind) = link.unwrap_or((entry, "", EntryType::Regular));
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..to.len()].copy_from_slice(to.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o6755);
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn no_name_link_or_whiteout_reaches_outside() {
        let top = tempfile::tempdir().unwrap();
        let (outside, file) = (top.path().join("out"), top.path().join("out/file"));
        fs::create_dir(&outside).and_then(|()| fs::write(&file, "mine")).unwrap();
        let absolute = format!("a->{}", outside.display());
        let cases: [&[&str]; 10] = [
            &["../out/file"],
            &[file.to_str().unwrap()],
            &[&absolute, "a/file", "a/new"],
            &["a->../out", "a/file", "a/new/"],
            &["a->../out/file", "a"],
            &["a->../out", "a/"],
            &["a=>../out/file"],
            &["a->../out", "b=>a/file"],
            &["a->../out", "a/.wh.file", "a/.wh..wh..opq"],
            &[".wh...", "../.wh.out", "a->a", "a/b"],
        ];
        for (number, entries) in cases.into_iter().enumerate() {
            let root = top.path().join(number.to_string());
            fs::create_dir(&root).unwrap();
            let mut unpacker = LayerUnpacker::new(&root).unwrap();
            // Either outcome is safe.
            let _ = entries.iter().try_for_each(|entry| unpacker.apply(&*layer(&[entry])));
            let (count, links) =
                (fs::read_dir(&outside).unwrap().count(), file.metadata().unwrap().nlink());
            assert_eq!(
                (&*fs::read_to_string(&file).unwrap(), count, links),
                ("mine", 1, 1),
                "{entries:?}"
            );
        }
    }

    #[test]
    fn a_whiteout_spares_its_own_layer_and_no_file_is_set_user_id() {
        let root = tempfile::tempdir().unwrap();
        let mut unpacker = LayerUnpacker::new(root.path()).unwrap();
        unpacker.apply(&*layer(&["a/old", "a/deep/old", "b/old", "c"])).unwrap();
        unpacker
            .apply(&*layer(&["a/deep/new", "a/.wh..wh..opq", ".wh.b", "c/", "d", ".wh.d"]))
            .unwrap();
        let has = ["a/old", "a/deep/old", "b", "a/deep/new", "c/", "d"]
            .map(|it| root.path().join(it).exists());
        assert_eq!(has, [false, false, false, true, true, true]);
        assert_eq!(root.path().join("d").metadata().unwrap().mode() & 0o7777, 0o755);
    }
}
