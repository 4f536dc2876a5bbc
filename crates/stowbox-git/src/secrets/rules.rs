//! Recognises the common kinds of key, by the rules in `rules.tsv`.
//!
//! A rule's pattern is compiled only once one of its keywords has been seen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::shape;

/// How far a key can lie from its keyword. An RSA key of 16,384 bits fits.
pub(super) const REACH: usize = 16 << 10;
pub(super) const PRIVATE_KEY: &str = "private-key";
/// Every key has at least this many characters in a row with no blank between them.
const SHORTEST_KEY: usize = 16;
/// A line of a private key has at least this many characters, unless it is the last.
const SHORTEST_KEY_LINE: usize = 40;
/// The start of a line that many OpenSSH keys share.
const OPENSSH_HEADER: &str = "b3BlbnNzaC1rZXkt";
/// A rule of the form `VENDOR… = VALUE` needs one of these in the name, or it finds checksums.
const NAME_HINTS: [&str; 6] = ["key", "token", "secret", "pass", "auth", "api"];

struct Rule {
    kind: &'static str,
    keywords: &'static str,
    /// The entropy that a key must exceed. With 0, any match counts.
    entropy: f64,
    /// The group that holds the key. With 0, it is the first that matched, or else the whole.
    group: usize,
    has_name: bool,
    exceptions: Pattern,
    pattern: Pattern,
}

struct Pattern(&'static str, OnceLock<Option<Regex>>);

struct Rules {
    rules: Vec<Rule>,
    keywords: AhoCorasick,
    /// For each keyword, the position of its rule.
    owners: Vec<usize>,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let rules: Vec<_> = include_str!("rules.tsv").lines().filter_map(Rule::parse).collect();
    let (owners, keywords): (Vec<_>, Vec<_>) = (rules.iter().enumerate())
        .flat_map(|(position, rule)| rule.keywords.split(',').map(move |word| (position, word)))
        .unzip();
    let keywords = AhoCorasick::builder().ascii_case_insensitive(true).build(keywords);
    Rules { rules, keywords: keywords.expect("the keywords are few and short"), owners }
});

/// Returns where each key in `text` is, and its kind. Two rules may find the same key.
pub(super) fn find(text: &[u8]) -> Vec<(Range<usize>, &'static str)> {
    // Most names and values are too short for a key, so most runs never load the rules.
    let mut runs = text.split(|byte| !byte.is_ascii_graphic());
    if !text.contains(&b'\n') && runs.all(|run| run.len() < SHORTEST_KEY) {
        return Vec::new();
    }
    let Rules { rules, keywords, owners } = &*RULES;
    let mut stretches: BTreeMap<usize, Vec<Range<usize>>> = BTreeMap::new();
    for hit in keywords.find_overlapping_iter(text) {
        let near = hit.start().saturating_sub(REACH)..text.len().min(hit.end() + REACH);
        let own = stretches.entry(owners[hit.pattern().as_usize()]).or_default();
        match own.last_mut() {
            Some(last) if last.end >= near.start => last.end = near.end,
            _ => own.push(near),
        }
    }
    let mut found = Vec::new();
    for (rule, stretches) in stretches.into_iter().map(|(position, own)| (&rules[position], own)) {
        let Some(pattern) = rule.pattern.compiled() else { continue };
        for Range { start, end } in stretches {
            let text = &text[start..end];
            let keys = pattern.captures_iter(text).filter_map(|groups| rule.key(text, &groups));
            found.extend(keys.map(|key| (start + key.start..start + key.end, rule.kind)));
        }
    }
    found
}

/// Returns the full lines of a private key, which stay the same however it is quoted or indented.
pub(super) fn key_lines(key: &str) -> impl Iterator<Item = &str> {
    let lines = key.split("\\n").flat_map(|part| part.split(|c| !is_base64(c)));
    lines.filter(|line| line.len() >= SHORTEST_KEY_LINE && !line.starts_with(OPENSSH_HEADER))
}

pub(super) fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/')
}

impl Rule {
    fn parse(line: &'static str) -> Option<Self> {
        let [kind, keywords, entropy, group, has_name, exceptions, pattern] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            kind,
            keywords,
            entropy: entropy.parse().ok()?,
            group: group.parse().ok()?,
            has_name: has_name == "1",
            exceptions: Pattern(exceptions, OnceLock::new()),
            pattern: Pattern(pattern, OnceLock::new()),
        })
    }

    /// Returns the key in a match, unless it looks like anything but a real one.
    fn key(&self, text: &[u8], groups: &Captures) -> Option<Range<usize>> {
        let whole = groups.get(0)?;
        let key = groups.iter().skip(self.group.max(1)).flatten().next().unwrap_or(whole);
        let value = String::from_utf8_lossy(key.as_bytes());
        let is_real = |value: &str| {
            // Capitals alone, as in an AWS key's id, often read as words by chance.
            let is_capitals = value.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit());
            shape::entropy(value) > self.entropy
                && (is_capitals || shape::is_random(value))
                && !shape::is_placeholder(value)
        };
        if self.entropy == 0.0 {
            return Some(key.range());
        }
        if self.kind == PRIVATE_KEY {
            return key_lines(&value).any(is_real).then(|| key.range());
        }
        let name = String::from_utf8_lossy(&text[whole.start()..key.start()]).to_lowercase();
        let is_misnamed =
            self.has_name && !name.is_empty() && !NAME_HINTS.iter().any(|hint| name.contains(hint));
        let is_excepted = || {
            let exceptions = self.exceptions.compiled();
            exceptions
                .is_some_and(|it| it.is_match(key.as_bytes()) || it.is_match(whole.as_bytes()))
        };
        (is_real(&value) && !is_misnamed && !is_within_base64(text, key.range()) && !is_excepted())
            .then(|| key.range())
    }
}

/// Enough encoded data holds every short prefix by chance.
fn is_within_base64(text: &[u8], key: Range<usize>) -> bool {
    const MARGIN: usize = 24;
    let is_encoded = |run: &[u8]| run.iter().all(|byte| is_base64(char::from(*byte)));
    let before = key.start.checked_sub(MARGIN).and_then(|start| text.get(start..key.end));
    before.into_iter().chain(text.get(key.start..key.end + MARGIN)).any(is_encoded)
}

impl Pattern {
    fn compiled(&self) -> Option<&Regex> {
        let compile = || RegexBuilder::new(self.0).unicode(false).build().ok();
        (!self.0.is_empty()).then(|| self.1.get_or_init(compile).as_ref())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_is_read_and_compiles() {
        let lines = include_str!("rules.tsv").lines().filter(|line| !line.starts_with('#'));
        assert_eq!(RULES.rules.len(), lines.count());
        let patterns = RULES.rules.iter().flat_map(|rule| [&rule.pattern, &rule.exceptions]);
        let broken = patterns.filter(|it| !it.0.is_empty() && it.compiled().is_none());
        assert_eq!(broken.map(|it| it.0).collect::<Vec<_>>(), [""; 0]);
    }
}
