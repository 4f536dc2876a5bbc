//! Finds the words that make a forge close an issue or notify a person, and breaks them up.

use std::ops::Range;

/// Invisible, but it ends a word for a forge's patterns.
pub(super) const WORD_JOINER: char = '\u{2060}';

/// The stems of the keywords with which some forge closes or reopens an issue.
const STEMS: [&str; 5] = ["clos", "fix", "resolv", "implement", "reopen"];
const ENDINGS: [&str; 6] = ["", "e", "s", "es", "ed", "ing"];
/// How far from a keyword its reference, or a negation, is looked for.
const REACH: usize = 1024;

/// Breaks up `fixes` in `fixes #12` and the like. Code is no exception: GitLab reads the raw text,
/// and any forge may copy it into the message of a squashed commit.
pub(super) fn without_closing(text: &str) -> String {
    let closing =
        keywords(text).filter(|(keyword, _)| is_followed_by_reference(&text[keyword.end..]));
    with_joiners(text, closing.map(|(keyword, _)| keyword.start + 1))
}

/// Makes a title or a commit message, where no markup counts, close nothing and notify nobody.
pub(super) fn defused(text: &str) -> String {
    // A repository's rules may require `fix: ` as it is, so there the joiner follows it.
    let text = match text.strip_prefix("fix: ").filter(|rest| is_followed_by_reference(rest)) {
        Some(rest) => format!("fix: {WORD_JOINER}{}", without_closing(rest)),
        None => without_closing(text),
    };
    let mentions = text.match_indices('@').filter(|(at, _)| is_mention(&text, *at));
    with_joiners(&text, mentions.map(|(at, _)| at + 1))
}

/// Returns whether the `@` at `at` may start a mention. One within an address does not.
pub(super) fn is_mention(text: &str, at: usize) -> bool {
    !text[..at].ends_with(|c: char| c.is_ascii_alphanumeric())
        && text[at + 1..].starts_with(|c: char| !c.is_whitespace() && c != WORD_JOINER)
}

/// Returns a line such as `Fixes #12` for each issue that a person's `prose` asks to have closed.
pub(super) fn closing_lines(prose: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (keyword, stem) in keywords(prose) {
        let verb = match stem {
            "clos" => "Closes",
            "fix" => "Fixes",
            "resolv" => "Resolves",
            "implement" => "Implements",
            _ => continue,
        };
        if is_negated(&prose[..keyword.start]) {
            continue;
        }
        // "Fix HTTP-2 support" names no ticket, while "Fixes SHOP-2" does.
        let takes_keys = prose[keyword.clone()].eq_ignore_ascii_case(verb);
        let rest = &prose[keyword.end..];
        let line = rest[..rest.floor_char_boundary(REACH)].lines().next().unwrap_or_default();
        let words = line.split([' ', '\t', ',']).filter(|word| !is_filler(word) && *word != "and");
        let words = words.map(|word| word.trim_matches(|c| c != '#' && !char::is_alphanumeric(c)));
        let issues = words.take_while(|word| is_issue(word) || (takes_keys && is_key(word)));
        lines.extend(issues.map(|issue| format!("{verb} {issue}")));
    }
    lines
}

/// Inserts a joiner at each of `offsets`, which ascend.
pub(super) fn with_joiners(text: &str, offsets: impl Iterator<Item = usize>) -> String {
    let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
    for at in offsets {
        result.push_str(&text[copied..at]);
        result.push(WORD_JOINER);
        copied = at;
    }
    result + &text[copied..]
}

/// Returns the place and the stem of each keyword.
fn keywords(text: &str) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    let mut next = 0;
    text.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).filter_map(move |word| {
        let place = next..next + word.len();
        next = place.end + 1;
        let stem = STEMS.into_iter().find(|stem| {
            word.split_at_checked(stem.len()).is_some_and(|(start, ending)| {
                start.eq_ignore_ascii_case(stem.as_bytes())
                    && ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known.as_bytes()))
            })
        })?;
        // In `/fix/issues/1` the word is part of an address.
        (!text[place.end..].starts_with(['/', '-'])).then_some((place, stem))
    })
}

fn is_negated(before: &str) -> bool {
    let before = &before[before.floor_char_boundary(before.len().saturating_sub(REACH))..];
    let sentence = before.rsplit(['.', ',', ';', '\n']).next().unwrap_or_default();
    sentence.split_whitespace().rev().take(3).map(str::to_lowercase).any(|word| {
        matches!(word.as_str(), "not" | "never" | "without" | "dont" | "partly" | "partially")
            || word.ends_with("n't")
            || word.ends_with("n’t")
    })
}

/// Returns whether `word` may stand between a keyword and its reference.
fn is_filler(word: &str) -> bool {
    let letters = word.trim_matches(|c: char| !c.is_alphanumeric());
    ["", "issue", "issues"].iter().any(|filler| letters.eq_ignore_ascii_case(filler))
}

fn is_followed_by_reference(rest: &str) -> bool {
    let near = &rest[..rest.floor_char_boundary(REACH)];
    match near.split_whitespace().find(|word| !is_filler(word)) {
        Some(word) => may_be_reference(&word.replace('\\', "")),
        // If only filler is within reach, assume that a reference follows.
        None => near.len() < rest.len(),
    }
}

/// Recognises all that some forge takes for an issue, with any markup around it.
fn may_be_reference(word: &str) -> bool {
    const BEFORE_NUMBER: [&str; 8] =
        ["#", "!", "gh-", "issue:", "/issues/", "/pull/", "/pulls/", "/work_items/"];
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let lower = word.to_ascii_lowercase();
    word.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(is_key)
        || BEFORE_NUMBER.iter().any(|mark| lower.split(mark).skip(1).any(starts_with_digit))
}

/// Recognises exactly `#1`, `acme/shop#1` and an issue's address.
fn is_issue(word: &str) -> bool {
    let start = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_plain =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    let is_address = start.starts_with("http") && start.ends_with("/issues/") && is_plain(start);
    let is_number = |repo: &str| repo.is_empty() || (repo.contains('/') && is_plain(repo));
    start.len() < word.len() && (is_address || start.strip_suffix('#').is_some_and(is_number))
}

/// Recognises a tracker's key, such as `SHOP-1`.
fn is_key(word: &str) -> bool {
    const STANDARDS: [&str; 5] = ["CVE", "ISO", "RFC", "SHA", "UTF"];
    word.split_once('-').is_some_and(|(project, number)| {
        project.starts_with(|c: char| c.is_ascii_uppercase())
            && project.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit())
            && !STANDARDS.contains(&project)
            && !number.is_empty()
            && number.chars().all(|c| c.is_ascii_digit())
    })
}
