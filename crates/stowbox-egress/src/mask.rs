//! Replaces secret values in a stream of bytes.
//!
//! Invariant: the output does not depend on how the input was cut into chunks, and only a tail
//! that could begin a value is ever held back.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::Error;

/// Text to find, and what to put in its place.
pub(crate) type Replacement = (Vec<u8>, Vec<u8>);

/// Masks secret values in one stream. Clone it for each further stream; clones share the table.
#[derive(Clone, Default)]
pub struct Masker {
    /// Absent when there is nothing to find.
    table: Option<Arc<Table>>,
    held: Vec<u8>,
    has_masked: bool,
}

struct Table {
    finder: AhoCorasick,
    replacements: Vec<Replacement>,
}

impl Masker {
    /// Makes a masker from `(name, value)` pairs. A value becomes `[masked:NAME]`, also where it
    /// is escaped for JSON or a URL, or has passed through a terminal.
    pub fn new(
        secrets: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let mut replacements = Vec::new();
        for (name, value) in secrets {
            let mask = format!("[masked:{}]", name.as_ref());
            replacements.extend(spellings(value.as_ref()).map(|form| (form, mask.clone().into())));
        }
        Self::replacing(replacements)
    }

    pub(crate) fn replacing(mut replacements: Vec<Replacement>) -> Result<Self, Error> {
        replacements.retain(|(from, _)| !from.is_empty());
        if replacements.is_empty() {
            return Ok(Self::default());
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // The default, a DFA, takes a hundred times the memory.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(replacements.iter().map(|(from, _)| from))
            .map_err(|error| Error::Mask(error.into()))?;
        Ok(Self { table: Some(Arc::new(Table { finder, replacements })), ..Self::default() })
    }

    /// Returns whether there is nothing to mask, so that a stream may skip the masker.
    pub fn is_empty(&self) -> bool {
        self.table.is_none()
    }

    /// Takes the next chunk of the stream, and returns what is now safe to show.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(table) = &self.table else { return Cow::Borrowed(chunk) };
        if self.held.is_empty() {
            let (output, tail) = table.replace(chunk, true);
            self.held.extend_from_slice(tail);
            self.has_masked |= matches!(output, Cow::Owned(_));
            return output;
        }
        let joined = [&self.held, chunk].concat();
        let (output, tail) = table.replace(&joined, true);
        self.held = tail.to_vec();
        self.has_masked |= matches!(output, Cow::Owned(_));
        Cow::Owned(output.into_owned())
    }

    /// Ends the stream, and returns what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        let output = self.mask_bytes(&held);
        self.has_masked |= matches!(output, Cow::Owned(_));
        output.into_owned()
    }

    /// Returns whether anything in the stream has been replaced so far.
    pub(crate) fn has_masked(&self) -> bool {
        self.has_masked
    }

    /// Masks a whole text, apart from the stream.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
        }
    }

    /// Masks whole bytes. They come back borrowed if, and only if, they held nothing to mask.
    pub(crate) fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.table.as_ref().map_or(Cow::Borrowed(bytes), |table| table.replace(bytes, false).0)
    }
}

impl Table {
    /// Returns the masked input, and the tail of it that cannot be judged until more arrives.
    fn replace<'a>(&self, input: &'a [u8], more_follows: bool) -> (Cow<'a, [u8]>, &'a [u8]) {
        let tail_from = |start| if more_follows { self.tail(input, start) } else { input.len() };
        let mut output = Vec::new();
        let mut done = 0;
        let mut tail = tail_from(0);
        for found in self.finder.find_iter(input) {
            if found.start() >= tail {
                break;
            }
            output.extend_from_slice(&input[done..found.start()]);
            output.extend_from_slice(&self.replacements[found.pattern().as_usize()].1);
            done = found.end();
            if done > tail {
                tail = tail_from(done);
            }
        }
        if done == 0 {
            return (Cow::Borrowed(&input[..tail]), &input[tail..]);
        }
        output.extend_from_slice(&input[done..tail]);
        (Cow::Owned(output), &input[tail..])
    }

    /// Returns the first position from `start` on where an unfinished value could begin.
    fn tail(&self, input: &[u8], start: usize) -> usize {
        let beginnings = self.replacements.iter().filter_map(|(value, _)| {
            let earliest = start.max((input.len() + 1).saturating_sub(value.len()));
            memchr::memchr_iter(value[0], &input[earliest..])
                .map(|offset| earliest + offset)
                .find(|&position| value.starts_with(&input[position..]))
        });
        beginnings.min().unwrap_or(input.len())
    }
}

/// Returns the ways in which programs commonly write `value`.
pub(crate) fn spellings(value: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    const RESERVED_IN_URLS: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let ascii_json = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let forms = std::collections::BTreeSet::from([
        value.to_owned(),
        value.replace('\n', "\r\n"),
        json.to_owned(),
        json.replace('/', "\\/"),
        ascii_json.collect(),
        percent_encoding::utf8_percent_encode(value, RESERVED_IN_URLS).to_string(),
    ]);
    forms.into_iter().map(String::into_bytes)
}
