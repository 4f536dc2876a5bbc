//! Decodes what common tools do to text: UTF-16, and the line breaks in base64.

use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8};

use super::rules::is_base64;

/// A longer file is decoded only this far, to bound the memory.
const MAX_DECODED: u64 = 32 << 20;
/// Encoders break their lines after 60, 64 or 76 digits.
const SHORTEST_LINE: usize = 60;

fn utf16_by_mark(content: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(content).map(|(encoding, _)| encoding).filter(|it| *it != UTF_8)
}

/// Returns the text of `content`, if that starts with the byte order mark of UTF-16.
pub(super) fn from_utf16(content: &[u8]) -> Option<String> {
    Some(utf16_by_mark(content)?.decode_with_bom_removal(content).0.into_owned())
}

/// Puts a UTF-16 file's text before its bytes, which still count: other text may have been
/// appended.
pub(super) fn with_utf16_text(content: &mut dyn Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    content.take(2).read_to_end(&mut start)?;
    if utf16_by_mark(&start).is_some() {
        content.take(MAX_DECODED).read_to_end(&mut start)?;
    }
    let text = from_utf16(&start).map_or(String::new(), |text| text + "\n");
    Ok(io::Cursor::new(text).chain(io::Cursor::new(start)).chain(content))
}

/// A text whose lines of base64 are joined.
pub(super) struct Unwrapped {
    pub(super) text: Vec<u8>,
    /// For each line that was joined on, where it starts here and in the original.
    lines: Vec<(usize, usize)>,
}

impl Unwrapped {
    /// Returns `None` if there is nothing to join.
    pub(super) fn new(original: &[u8]) -> Option<Self> {
        let (mut text, mut lines, mut done) = (Vec::new(), Vec::new(), 0);
        for newline in memchr::memchr_iter(b'\n', original) {
            let kept = &original[done..newline];
            let kept = kept.strip_suffix(b"\r").unwrap_or(kept);
            let digits = kept.last_chunk::<SHORTEST_LINE>();
            if digits.is_some_and(|it| it.iter().all(|byte| is_base64(char::from(*byte)))) {
                text.extend(kept);
                let indent = original[newline + 1..].iter().take_while(|byte| **byte == b' ');
                done = newline + 1 + indent.count();
                lines.push((text.len(), done));
            }
        }
        (!lines.is_empty()).then(|| {
            text.extend(&original[done..]);
            Self { text, lines }
        })
    }

    /// Returns where `range` is in the original, if it spans a line break there.
    pub(super) fn across_lines(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let original = |position: usize| {
            let earlier = &self.lines[..self.lines.partition_point(|(here, _)| *here <= position)];
            earlier.last().map_or(position, |(here, there)| position - here + there)
        };
        Some(original(range.start)..original(range.end - 1) + 1).filter(|it| it.len() > range.len())
    }
}
