//! Knows the files in which no value can be masked: git's objects, and other compressed data.
//!
//! They are known by their first bytes, since a repository may have any name or lie behind a link.

use std::io::{self, Cursor, Read};

use crate::exposed;

/// So many of a file's first bytes tell.
pub(super) const HEAD_BYTES: u64 = 32;

const STARTS: [&[u8]; 10] = [
    // Git's packs, bundles and tables of refs.
    b"PACK\0\0\0",
    b"# v2 git bundle\n",
    b"# v3 git bundle\n",
    b"REFT\x01",
    b"REFT\x02",
    // gzip, zip, zstd and xz.
    b"\x1f\x8b\x08",
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ\0",
    // Its tags would let a reader test guesses.
    exposed::tags::HEADER,
];

pub(super) fn is_unmaskable(head: &[u8]) -> bool {
    match head {
        // zlib, as in a loose object. `x^` may also start a formula.
        [b'x', 0x01 | 0x9c | 0xda, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => true,
        [b'x', b'^', ..] => str::from_utf8(head).is_err_and(|it| it.error_len().is_some()),
        _ => STARTS.iter().any(|start| head.starts_with(start)),
    }
}

/// Reads as zeros if its content is unmaskable, and otherwise as that content.
pub(super) struct Blanking<R> {
    inner: R,
    head: Option<Cursor<Vec<u8>>>,
    is_blank: bool,
}

impl<R> Blanking<R> {
    pub(super) fn new(inner: R) -> Self {
        Self { inner, head: None, is_blank: false }
    }
}

impl<R: Read> Read for Blanking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.head.is_none() {
            let mut head = Vec::new();
            self.inner.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
            self.is_blank = is_unmaskable(&head);
            self.head = Some(Cursor::new(head));
        }
        let count = self.head.get_or_insert_default().chain(&mut self.inner).read(buffer)?;
        if self.is_blank {
            buffer[..count].fill(0);
        }
        Ok(count)
    }
}
