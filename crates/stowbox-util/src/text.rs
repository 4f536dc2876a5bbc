//! Turns bytes into text: UTF-8, unless a byte order mark says UTF-16. The mark is dropped.

use std::borrow::Cow;
use std::io;

use encoding_rs::{Decoder, UTF_8};

/// Decodes a whole file or message.
///
/// # Errors
///
/// Fails with [`io::ErrorKind::InvalidData`] if any of it is malformed.
pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text")),
    }
}

/// Like [`decode`], but what is malformed becomes U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// Decodes a program's output, which is UTF-8 in pieces that may split a character.
pub struct StreamDecoder(Decoder);

impl Default for StreamDecoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder_without_bom_handling())
    }
}

impl StreamDecoder {
    /// Returns the text that `bytes` complete. What is malformed becomes U+FFFD.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let capacity = self.0.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(capacity.expect("a piece of output is small"));
        // With that capacity, all of `bytes` is consumed.
        let _ = self.0.decode_to_string(bytes, &mut text, false);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_with_a_byte_order_mark_reads_like_plain_text() {
        let marked = "\u{feff}Grüße 🙂";
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for saved in ["Grüße 🙂".as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(saved).unwrap(), "Grüße 🙂");
            assert_eq!(decode_lossy(saved), "Grüße 🙂");
        }
    }

    #[test]
    fn malformed_text_is_refused_or_replaced() {
        for saved in [&b"a\xe9"[..], b"\xff\xfea\0b"] {
            assert_eq!(decode(saved).unwrap_err().kind(), io::ErrorKind::InvalidData);
            assert_eq!(decode_lossy(saved), "a\u{fffd}");
        }
    }

    #[test]
    fn a_split_character_comes_out_whole_and_a_broken_one_is_replaced() {
        let mut decoder = StreamDecoder::default();
        let pieces = [&b"\xff\xfea\xe2"[..], b"\x82", b"\xac\xff"].map(|piece| decoder.push(piece));
        assert_eq!(pieces, ["\u{fffd}\u{fffd}a", "", "€\u{fffd}"]);
    }
}
