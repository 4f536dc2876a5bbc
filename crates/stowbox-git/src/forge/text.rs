//! Fits text to a forge's limits and title conventions.

use crate::text::is_display_control;

/// The shortest limit on a title among the forges.
const MAX_TITLE_CHARS: usize = 255;
/// The title prefixes that mark a draft on GitLab or Gitea, in any letter case.
const DRAFT_MARKS: [&str; 5] = ["draft:", "[draft]", "(draft)", "wip:", "[wip]"];

/// Truncates `text` to `limit` characters, ending with an ellipsis if any were lost.
pub(super) fn truncate(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    text.chars().take(limit - 1).chain(['…']).collect()
}

/// Keeps the last `limit` characters.
pub(super) fn tail(text: &str, limit: usize) -> String {
    match text.char_indices().nth_back(limit - 1) {
        Some((start, _)) if start > 0 => format!("…{}", &text[start..]),
        _ => text.to_owned(),
    }
}

/// Normalises line endings, and drops terminal sequences and other control characters.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| ('0'..='?').contains(c)).is_some() {}
                chars.next_if(char::is_ascii_alphabetic);
            }
            '\r' if chars.peek() != Some(&'\n') => printable.push('\n'),
            '\n' | '\t' => printable.push(c),
            _ if is_display_control(c) || c == '\u{feff}' => {}
            _ => printable.push(c),
        }
    }
    printable
}

/// Joins the words of `text` with single spaces, and drops control characters.
pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || is_display_control(c) || c == '\u{feff}');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Makes a title that starts with `draft_mark` if there is one, and otherwise with no such mark.
pub(super) fn title(text: &str, draft_mark: Option<&str>) -> String {
    let line = one_line(text);
    let mut rest = line.as_str();
    while let Some(mark) = DRAFT_MARKS
        .iter()
        .find(|mark| rest.get(..mark.len()).is_some_and(|start| start.eq_ignore_ascii_case(mark)))
    {
        rest = rest[mark.len()..].trim_start();
    }
    let rest = if rest.is_empty() { "Untitled" } else { rest };
    truncate(&format!("{}{rest}", draft_mark.unwrap_or_default()), MAX_TITLE_CHARS)
}
