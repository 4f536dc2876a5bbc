//! Replaces secret values in a stream of bytes.
//!
//! Invariant: the output does not depend on how the input was cut into chunks, and only a tail
//! that could begin a value is ever held back. On a terminal, a value's first bytes may show.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use base64::prelude::{
    BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine as _,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use stowbox_util::{lock, to_hex};

use crate::Error;

const RESERVED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A shorter encoded value would turn up in other encoded data by chance.
const MIN_ENCODED_LENGTH: usize = 8;
/// How much of a value may show on a terminal, where holding it back would delay what is typed.
const ECHOED_BYTES: usize = 3;

/// Text to find, and what to put in its place.
pub(crate) type Replacement = (Vec<u8>, Vec<u8>);

/// Masks secret values in one stream. Clone it for each further stream; clones share the table.
#[derive(Clone, Default)]
pub struct Masker {
    /// `None` when there is nothing to mask.
    table: Arc<Mutex<Option<Arc<MaskTable>>>>,
    held: Vec<u8>,
    /// How many bytes at the start of `held` have been shown already, and how many may be.
    shown: usize,
    may_show: usize,
    has_masked: bool,
}

struct MaskTable {
    finder: AhoCorasick,
    replacements: Vec<Replacement>,
}

impl Masker {
    /// Makes a masker from `(name, value)` pairs. A value becomes `[masked:NAME]`, in each of its
    /// [`encodings`].
    pub fn new(
        secrets: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self, Error> {
        let masker = Self::default();
        masker.add(secrets).map(|()| masker)
    }

    /// Masks further values, in every clone's stream too. A value keeps the first name that it had.
    pub fn add(
        &self,
        secrets: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<(), Error> {
        let mut table = lock(&self.table);
        let known = table.iter().flat_map(|table| &table.replacements);
        let mut replacements: BTreeMap<_, _> = known.cloned().collect();
        let count = replacements.len();
        for (name, value) in secrets {
            let mask = format!("[masked:{}]", name.as_ref());
            for form in encodings(value.as_ref()) {
                replacements.entry(form).or_insert_with(|| mask.clone().into());
            }
        }
        if replacements.len() > count {
            *table = MaskTable::new(replacements.into_iter().collect())?;
        }
        Ok(())
    }

    /// Makes a masker whose output is as long as its input: each value becomes `[masked]`, cut or
    /// padded with `*`.
    pub fn keeping_length(
        values: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        let mask = |length| {
            b"[masked]".iter().copied().chain(std::iter::repeat(b'*')).take(length).collect()
        };
        let forms = values.into_iter().flat_map(|value| encodings(value.as_ref()));
        Self::replacing(forms.map(|form| (form.clone(), mask(form.len()))).collect())
    }

    pub(crate) fn replacing(replacements: Vec<Replacement>) -> Result<Self, Error> {
        Ok(Self { table: Arc::new(MaskTable::new(replacements)?.into()), ..Self::default() })
    }

    /// For a terminal: the first few bytes of what may be a value are shown at once.
    #[must_use]
    pub fn echoing(self) -> Self {
        Self { may_show: ECHOED_BYTES, ..self }
    }

    /// Returns whether there is nothing to mask, so that a stream may skip the masker.
    pub fn is_empty(&self) -> bool {
        lock(&self.table).is_none()
    }

    /// Takes the next chunk of the stream, and returns what is now safe to show.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        if self.held.is_empty() {
            return self.advance(chunk, true);
        }
        let joined = [&self.held, chunk].concat();
        Cow::Owned(self.advance(&joined, true).into_owned())
    }

    /// Ends the stream, and returns what was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        self.advance(&held, false).into_owned()
    }

    /// Masks `input`, which starts with what was held back.
    fn advance<'a>(&mut self, input: &'a [u8], more_follows: bool) -> Cow<'a, [u8]> {
        let Some(table) = lock(&self.table).clone() else { return Cow::Borrowed(input) };
        let (mut output, tail) = table.replace(input, self.shown, more_follows);
        self.has_masked |= matches!(output, Cow::Owned(_));
        let shown = self.shown.saturating_sub(input.len() - tail.len());
        self.shown = tail.len().min(self.may_show);
        if self.shown > shown {
            output.to_mut().extend(&tail[shown..self.shown]);
        }
        self.held = tail.to_vec();
        output
    }

    /// Returns whether anything in the stream has been replaced so far.
    pub(crate) fn has_masked(&self) -> bool {
        self.has_masked
    }

    /// Masks a complete text, independently of the stream.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
        }
    }

    /// Masks a complete buffer. The result is borrowed exactly when there was nothing to mask.
    pub(crate) fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let table = lock(&self.table).clone();
        table.map_or(Cow::Borrowed(bytes), |table| table.replace(bytes, 0, false).0)
    }
}

impl MaskTable {
    fn new(mut replacements: Vec<Replacement>) -> Result<Option<Arc<Self>>, Error> {
        replacements.retain(|(from, _)| !from.is_empty());
        if replacements.is_empty() {
            return Ok(None);
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // The default, a DFA, takes a hundred times the memory.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(replacements.iter().map(|(from, _)| from))
            .map_err(|error| Error::Mask(error.into()))?;
        Ok(Some(Arc::new(Self { finder, replacements })))
    }

    /// Returns the masked input but for its first `shown` bytes, and the tail of it that cannot be
    /// judged until more arrives.
    fn replace<'a>(
        &self,
        input: &'a [u8],
        shown: usize,
        more_follows: bool,
    ) -> (Cow<'a, [u8]>, &'a [u8]) {
        let plain = |start: usize, end: usize| &input[start.max(shown).min(end)..end];
        let tail_from = |start| if more_follows { self.tail(input, start) } else { input.len() };
        let mut output = Vec::new();
        let mut done = 0;
        let mut tail = tail_from(0);
        for found in self.finder.find_iter(input) {
            if found.start() >= tail {
                break;
            }
            output.extend_from_slice(plain(done, found.start()));
            output.extend_from_slice(&self.replacements[found.pattern().as_usize()].1);
            done = found.end();
            if done > tail {
                tail = tail_from(done);
            }
        }
        if done == 0 {
            return (Cow::Borrowed(plain(0, tail)), &input[tail..]);
        }
        output.extend_from_slice(plain(done, tail));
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

/// Returns `value` as it is, escaped for JSON, a URL or a terminal, in hex, and within base64.
///
/// A value that is written `base64:…`, as a binary key is, stands for those bytes too.
pub fn encodings(value: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let in_form = utf8_percent_encode(value, RESERVED_IN_URLS).to_string().replace("%20", "+");
    let binary = value.strip_prefix("base64:").and_then(|it| BASE64_STANDARD.decode(it).ok());
    let mut encoded = BTreeSet::from([in_form]);
    for bytes in [value.as_bytes()].into_iter().chain(binary.as_deref()) {
        let hex = to_hex(bytes);
        encoded.extend([hex.to_uppercase(), hex]);
        // What precedes the value decides which of its bytes starts a group of three.
        for rest in (0..3).filter_map(|skipped| bytes.get(skipped..)) {
            let groups = &rest[..rest.len() / 3 * 3];
            let engines = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD];
            encoded.extend(engines.map(|it| it.encode(groups)));
        }
    }
    let is_long = value.len() >= MIN_ENCODED_LENGTH;
    let encoded = encoded.into_iter().map(String::into_bytes).chain(binary);
    spellings(value).chain(encoded.filter(move |form| is_long && form.len() >= MIN_ENCODED_LENGTH))
}

/// Returns `value` as it is, and escaped for JSON, a URL or a terminal.
pub(crate) fn spellings(value: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let ascii_json = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let forms = BTreeSet::from([
        value.to_owned(),
        value.replace('\n', "\r\n"),
        json.to_owned(),
        json.replace('/', "\\/"),
        ascii_json.collect(),
        utf8_percent_encode(value, RESERVED_IN_URLS).to_string(),
    ]);
    forms.into_iter().map(String::into_bytes)
}
