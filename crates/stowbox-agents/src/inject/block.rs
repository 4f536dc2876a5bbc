//! Adds a marked block of lines to a user's text file, and removes it again.

use serde::{Deserialize, Serialize};

/// The comment syntax of a file, for the block's markers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Comments {
    Hash,
    Html,
}

impl Comments {
    fn marks(self) -> (&'static str, &'static str) {
        match self {
            Self::Hash => ("# stowbox: begin\n", "# stowbox: end\n"),
            Self::Html => ("<!-- stowbox: begin -->\n", "<!-- stowbox: end -->\n"),
        }
    }

    /// Returns `text` with `lines` at its end, between marks.
    pub(super) fn add(self, text: &str, lines: &str) -> String {
        let (begin, end) = self.marks();
        let ending = |text: &str| if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        [text, ending(text), begin, lines, ending(lines), end].concat()
    }

    /// Splits `text` into what is before, between and after the marks.
    pub(super) fn split(self, text: &str) -> Option<(&str, &str, &str)> {
        let (begin, end) = self.marks();
        let (before, rest) = text.split_once(begin)?;
        let (between, after) = rest.rsplit_once(end)?;
        Some((before, between, after))
    }

    /// Returns `text` without the markers and `lines`. Lines that someone added to the block stay.
    pub(super) fn remove(self, text: &str, lines: &str) -> String {
        match self.split(text) {
            Some((before, between, after)) => {
                [before, &without_lines(between, lines), after].concat()
            }
            // An editor dropped the marks.
            None => text.replacen(lines, "", 1),
        }
    }
}

/// The lines of `text` that are not in `ours`, with the `[section]` headings that they may be under.
fn without_lines(text: &str, ours: &str) -> String {
    let ours: std::collections::HashSet<_> = ours.lines().collect();
    let is_theirs = |line: &str| !ours.contains(line);
    if !text.lines().any(is_theirs) {
        return String::new();
    }
    let is_heading = |line: &str| line.starts_with('[') && line.ends_with(']');
    text.lines()
        .filter(|line| is_theirs(line) || is_heading(line))
        .flat_map(|line| [line, "\n"])
        .collect()
}
