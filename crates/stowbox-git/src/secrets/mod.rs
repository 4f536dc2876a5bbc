//! Finds secrets in everything that is sent to the forge.
//!
//! A [`Scanner`] finds the values that were added to it, the common kinds of key, and likely
//! secrets in `.env` files. It takes linear time and bounded memory.
//!
//! This module knows nothing of commits: `validate` decides whether the remote already has a value.

mod attached;
mod binary;
mod encoded;
mod lines;
mod names;
mod rules;
mod settings;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

pub use self::attached::secrets_in_file;
use self::encoded::Unwrapped;
pub(crate) use self::lines::distinctive_parts;
pub use self::settings::secrets_in_variable;
pub(crate) use self::settings::{EnvFile, is_key_store, visit_strings};
use self::settings::{SHORTEST_VALUE, find_keys};

const WINDOW: u64 = 1 << 20;

/// Why some text is taken for a secret. It displays without the value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The value of a stored secret or of the forge's token, which no option allows.
    Stored,
    /// A value that the run was given under this name, in a variable or an attached file.
    Given(String),
    /// A key that the rule of this name matches.
    Key(&'static str),
    /// Text from the file at this path, which a git filter keeps out of commits.
    Filtered(String),
    /// The value of this name in a `.env` file.
    Setting(String),
}

impl Kind {
    /// The more certain kinds rank lower.
    pub(crate) fn rank(&self) -> u8 {
        match self {
            Self::Stored => 0,
            Self::Given(_) | Self::Key(_) | Self::Filtered(_) => 1,
            Self::Setting(_) => 2,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored => f.write_str("a secret's value"),
            Self::Given(name) => write!(f, "the run's {name}"),
            Self::Key(rule) => f.write_str(rule),
            Self::Filtered(path) => write!(f, "content of {path}, which has a git filter"),
            Self::Setting(name) => write!(f, "the value of {name}"),
        }
    }
}

/// A secret in a file.
pub(crate) struct Finding<'a> {
    pub(crate) kind: Kind,
    pub(crate) line: u64,
    text: &'a [u8],
}

impl Finding<'_> {
    /// Returns whether the value is also a secret in a copy of its file, such as `.env.example`.
    pub(crate) fn is_secret_anywhere(&self) -> bool {
        !matches!(self.kind, Kind::Setting(_))
            || settings::is_generated(&String::from_utf8_lossy(self.text))
    }

    /// Returns the pieces of text that another file has if it holds the same secret.
    pub(crate) fn pieces(&self) -> Vec<Vec<u8>> {
        let lines: Vec<_> = match (&self.kind, str::from_utf8(self.text)) {
            (Kind::Key(rules::PRIVATE_KEY), Ok(key)) => {
                rules::key_lines(key).map(Vec::from).collect()
            }
            _ => Vec::new(),
        };
        if lines.is_empty() { vec![self.text.to_vec()] } else { lines }
    }
}

/// Finds and masks secrets. Clones share their values, so one that is added counts for all.
#[derive(Clone, Default)]
pub struct Scanner(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    kinds: BTreeMap<Vec<u8>, Kind>,
    /// Built at first use, since most runs never scan.
    finder: OnceLock<Values>,
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scanner")
    }
}

impl Scanner {
    /// Adds a value to look for, in each of the ways that it may be written.
    pub fn add(&self, kind: &Kind, spellings: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        for spelling in spellings {
            let value = spelling.as_ref().trim_ascii();
            if value.len() >= SHORTEST_VALUE && known.kinds.get(value).is_none_or(|it| kind < it) {
                known.kinds.insert(value.to_vec(), kind.clone());
                known.finder.take();
            }
        }
    }

    /// Returns the kind of the most certain secret in `text`, if it has any.
    pub fn kind_in(&self, text: &[u8]) -> Option<Kind> {
        self.find(text, None).into_iter().map(|(_, kind)| kind).min()
    }

    /// Returns `text` with `***` for each secret. It may be output that shows a `.env` file.
    pub fn mask(&self, text: &str) -> String {
        let masked = self.mask_bytes(text.as_bytes(), Some(EnvFile::Shared));
        String::from_utf8_lossy(&masked).into_owned()
    }

    pub(crate) fn mask_bytes(&self, text: &[u8], env_file: Option<EnvFile>) -> Vec<u8> {
        let (mut masked, mut done) = (Vec::with_capacity(text.len()), 0);
        for (range, _) in self.find(text, env_file) {
            if range.start > done || done == 0 {
                masked.extend(&text[done..range.start]);
                masked.extend(b"***");
            }
            done = done.max(range.end);
        }
        masked.extend(&text[done..]);
        masked
    }

    /// Calls `visit` with each secret in a file, in order.
    pub(crate) fn scan(
        &self,
        content: &mut dyn Read,
        env_file: Option<EnvFile>,
        mut visit: impl FnMut(Finding<'_>),
    ) -> io::Result<()> {
        let margin = self.with_known(|_, values| values.longest()).max(rules::REACH);
        let mut line = 1;
        let lines = |text: &[u8]| memchr::memchr_iter(b'\n', text).count() as u64;
        windows(content, margin, |window, own| {
            let mut counted = own.start;
            for (range, kind) in self.find(window, env_file) {
                if own.contains(&range.start) {
                    line += lines(&window[counted..range.start]);
                    counted = range.start;
                    visit(Finding { kind, line, text: &window[range] });
                }
            }
            line += lines(&window[counted..own.end]);
        })
    }

    /// Returns the secrets in `text`, ordered by their starts.
    fn find(&self, text: &[u8], env_file: Option<EnvFile>) -> Vec<(Range<usize>, Kind)> {
        let mut found: Vec<_> = self.with_known(|kinds, values| {
            let kind = |range: Range<usize>| (range.clone(), kinds[&text[range]].clone());
            let mut found: Vec<_> = values.find(text).map(kind).collect();
            if let Some(joined) = (!kinds.is_empty()).then(|| Unwrapped::new(text)).flatten() {
                found.extend(values.find(&joined.text).filter_map(|range| {
                    Some((joined.across_lines(&range)?, kinds[&joined.text[range]].clone()))
                }));
            }
            found
        });
        found.extend(find_keys(text).map(|(range, rule)| (range, Kind::Key(rule))));
        if let Some(file) = env_file {
            for (name, value) in text.utf8_chunks().flat_map(|chunk| file.secrets(chunk.valid())) {
                let start = value.as_ptr().addr() - text.as_ptr().addr();
                found.push((start..start + value.len(), Kind::Setting(name.to_owned())));
            }
        }
        found.sort_by_key(|(range, _)| range.start);
        found
    }

    fn with_known<T>(&self, work: impl FnOnce(&BTreeMap<Vec<u8>, Kind>, &Values) -> T) -> T {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        work(&known.kinds, known.finder.get_or_init(|| Values::new(known.kinds.keys())))
    }
}

/// Finds any of some exact values in one pass.
pub(crate) struct Values(Option<AhoCorasick>);

impl Values {
    pub(crate) fn new<'a>(values: impl ExactSizeIterator<Item = &'a Vec<u8>>) -> Self {
        let build = |values| {
            // The default, a DFA, takes a hundred times the memory.
            let finder =
                AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(values);
            finder.expect("the values take far less than the 2 GiB that an automaton may")
        };
        Self((values.len() > 0).then(|| build(values)))
    }

    /// Calls `visit` with each value that `content` holds.
    pub(crate) fn scan(
        &self,
        content: &mut dyn Read,
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        windows(content, self.longest(), |window, _| {
            self.find(window).for_each(|range| visit(&window[range]));
        })
    }

    fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        self.0.iter().flat_map(move |it| it.find_overlapping_iter(text)).map(|found| found.range())
    }

    fn longest(&self) -> usize {
        self.0.as_ref().map_or(0, AhoCorasick::max_pattern_len)
    }
}

/// Calls `visit` with each part of `content` once, as a range of a window with `margin` on either
/// side.
fn windows(
    content: &mut dyn Read,
    margin: usize,
    mut visit: impl FnMut(&[u8], Range<usize>),
) -> io::Result<()> {
    let mut content = encoded::with_utf16_text(content)?;
    let (mut window, mut start) = (Vec::new(), 0);
    let step = WINDOW.max(4 * margin as u64);
    while content.by_ref().take(step).read_to_end(&mut window)? as u64 == step {
        visit(&window, start..window.len() - margin);
        window.drain(..window.len() - 2 * margin);
        start = margin;
    }
    visit(&window, start..window.len());
    Ok(())
}
