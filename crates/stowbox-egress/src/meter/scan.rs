//! Picks the usage objects out of a response as it streams by, in constant memory.
//!
//! Whatever stands outside a JSON object is skipped. So one scanner reads a JSON body, an event
//! stream, JSON Lines and Gemini's array of chunks. A usage object counts only at the top of
//! such an object, or in its `message` or `response`: deeper down, the model could have written it.

use super::usage::{Reported, Usage};

const MAX_KEY_BYTES: usize = 16;
const MAX_USAGE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct UsageScanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The start of the last string. Before an opening brace, that is its key.
    key: Vec<u8>,
    /// Whether the container at depth 2 is a `message` or a `response`.
    in_envelope: bool,
    /// The usage object being read, and the depth around it.
    capture: Option<(Vec<u8>, usize)>,
    reported: Reported,
}

impl UsageScanner {
    pub(super) fn usage(&self) -> Option<Usage> {
        self.reported.usage()
    }

    pub(super) fn push(&mut self, piece: &[u8]) {
        for &byte in piece {
            self.capture.take_if(|(text, _)| {
                text.push(byte);
                text.len() > MAX_USAGE_BYTES
            });
            if self.in_string {
                self.read_string(byte);
            } else if self.depth > 0 || byte == b'{' {
                self.read_structure(byte);
            }
        }
    }

    fn read_string(&mut self, byte: u8) {
        let escaped = std::mem::take(&mut self.escaped);
        match byte {
            // No JSON string holds a raw newline, so this event was cut short.
            b'\n' => {
                *self = Self { reported: std::mem::take(&mut self.reported), ..Self::default() }
            }
            b'"' if !escaped => self.in_string = false,
            b'\\' if !escaped => self.escaped = true,
            _ if self.key.len() < MAX_KEY_BYTES => self.key.push(byte),
            _ => {}
        }
    }

    fn read_structure(&mut self, byte: u8) {
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.open(byte),
            b'}' | b']' => self.close(),
            b',' => {}
            _ => return,
        }
        self.key.clear();
    }

    fn open(&mut self, bracket: u8) {
        let is_trusted = self.depth == 1 || (self.depth == 2 && self.in_envelope);
        if is_trusted && matches!(&self.key[..], b"usage" | b"usageMetadata") {
            self.capture = Some((vec![bracket], self.depth));
        }
        if self.depth == 1 {
            self.in_envelope = matches!(&self.key[..], b"message" | b"response");
        }
        self.depth += 1;
    }

    fn close(&mut self) {
        self.depth -= 1;
        if let Some((text, _)) = self.capture.take_if(|(_, depth)| *depth == self.depth)
            && let Ok(object) = serde_json::from_slice(&text)
        {
            self.reported.merge(&object);
        }
    }
}
