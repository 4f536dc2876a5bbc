//! One entry of a source, in the same form whatever the format.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;

use super::error::{ImportError, Limit};
use crate::relative::MAX_DEPTH;
use crate::{Progress, Root};

pub(super) struct Item<'a> {
    /// A path from [`plain_path`]. It is empty for the top folder.
    pub(super) path: PathBuf,
    pub(super) kind: Kind<'a>,
    pub(super) attributes: Attributes,
}

pub(super) enum Kind<'a> {
    Folder,
    File(&'a mut dyn Read),
    Link(PathBuf),
    /// Another name for the earlier entry at this path.
    HardLink(PathBuf),
    Special,
}

#[derive(Clone, Copy)]
pub(super) struct Attributes {
    pub(super) mode: u32,
    pub(super) modified: Option<Timestamp>,
}

/// Checks that an entry's name has only plain names in it, and not too many.
pub(super) fn plain_path(name: &Path) -> Result<PathBuf, ImportError> {
    let mut path = PathBuf::new();
    for (depth, component) in name.components().filter(|c| *c != Component::CurDir).enumerate() {
        match component {
            _ if depth >= MAX_DEPTH => {
                return Err(ImportError::PastLimit { limit: Limit::Depth(MAX_DEPTH) });
            }
            Component::Normal(name) => path.push(name),
            _ => return Err(ImportError::Escapes { entry: name.into() }),
        }
    }
    Ok(path)
}

/// Splits a path of an export into its root and the rest.
pub(super) fn split_export(path: &Path) -> Option<(Root, &Path)> {
    Root::ALL.into_iter().find_map(|root| Some((root, path.strip_prefix(root.name()).ok()?)))
}

/// Fails unless an archive's entry has the size that it declared.
pub(super) struct ExactLength<R> {
    pub(super) inner: R,
    pub(super) left: u64,
}

impl<R: Read> Read for ExactLength<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(truncated());
        }
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other("an entry is longer than it declares"))?;
        Ok(count)
    }
}

pub(super) fn truncated() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}

/// Calls `observe` with the length of each read.
pub(super) struct ObservedReader<R, F> {
    pub(super) inner: R,
    pub(super) observe: F,
}

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for ObservedReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if !buffer.is_empty() {
            (self.observe)(count as u64)?;
        }
        Ok(count)
    }
}

/// Wraps `inner` so that what is read from it counts as done.
pub(super) fn with_progress<'a>(
    inner: impl Read + 'a,
    current: &'a mut Progress,
    progress: &'a dyn Fn(Progress),
) -> impl Read + 'a {
    let observe = move |count| {
        current.done += count;
        current.total = current.total.max(current.done);
        progress(*current);
        Ok(())
    };
    ObservedReader { inner, observe }
}
