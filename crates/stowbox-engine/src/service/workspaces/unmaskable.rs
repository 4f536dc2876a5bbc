//! Knows the files in which no value can be masked: git's objects, other compressed data, and
//! archives, which may hold either.
//!
//! They are known by their first bytes, since a repository may have any name or lie behind a link.

use std::io::{self, Cursor, Read};

use crate::run::secret_tags::HEADER;

/// How many of a file's first bytes are needed to recognize it.
pub(super) const HEAD_BYTES: u64 = 512;

const STARTS: [&[u8]; 20] = [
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
    // lz4, lzip, compress, 7z and rar.
    b"\x04\x22\x4d\x18",
    b"LZIP\x01",
    b"\x1f\x9d",
    b"7z\xbc\xaf\x27\x1c",
    b"Rar!\x1a\x07",
    // ar, and the forms of cpio.
    b"!<arch>\n",
    b"070701",
    b"070702",
    b"070707",
    b"\xc7\x71",
    // Its tags would let a reader test guesses.
    HEADER,
];

pub(super) fn is_unmaskable(head: &[u8]) -> bool {
    is_tar(head)
        || match head {
            // zlib, as in a loose object. `x^` may also start a formula.
            [b'x', 0x01 | 0x9c | 0xda, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => true,
            [b'x', b'^', ..] => str::from_utf8(head).is_err_and(|it| it.error_len().is_some()),
            _ => STARTS.iter().any(|start| head.starts_with(start)),
        }
}

/// The oldest form of tar has no magic number, but every header has a checksum.
fn is_tar(head: &[u8]) -> bool {
    let Some(header) = head.get(..512) else { return false };
    let field = 148..156;
    let digits = String::from_utf8_lossy(&header[field.clone()]);
    let bytes = header.iter().enumerate();
    let sum =
        bytes.map(|(at, byte)| u32::from(if field.contains(&at) { b' ' } else { *byte })).sum();
    u32::from_str_radix(digits.trim_matches([' ', '\0']), 8) == Ok(sum)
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
