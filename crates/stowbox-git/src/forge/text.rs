//! Fits text to a forge's limits.

use crate::text::is_display_control;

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
