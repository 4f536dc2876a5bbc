//! A pull request's title, and the mark in it that makes a draft on some forges.

use super::text;

/// The shortest limit among the forges is 255, of which a mark may take 8.
const MAX_WORDS_CHARS: usize = 247;
/// The prefixes that mark a draft on GitLab or Gitea, in any letter case.
const DRAFT_MARKS: [&str; 5] = ["draft:", "[draft]", "(draft)", "wip:", "[wip]"];

/// Splits a title into its draft marks, with the blanks after them, and its words.
pub(super) fn split(title: &str) -> (&str, &str) {
    let mut words = title;
    while let Some(mark) = DRAFT_MARKS
        .iter()
        .find(|mark| words.get(..mark.len()).is_some_and(|start| start.eq_ignore_ascii_case(mark)))
    {
        words = words[mark.len()..].trim_start();
    }
    title.split_at(title.len() - words.len())
}

/// Whether a mark fits before `words`.
pub(super) fn has_room(words: &str) -> bool {
    words.chars().count() <= MAX_WORDS_CHARS
}

/// Makes a title that has no draft mark, and room for one.
pub(super) fn words_of(text: &str) -> String {
    match split(&text::one_line(text)).1 {
        "" => "Untitled".into(),
        words => text::truncate(words, MAX_WORDS_CHARS),
    }
}
