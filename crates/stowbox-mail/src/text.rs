//! Shortens text.

/// Returns the start of `text`, of at most `bytes`.
pub(crate) fn truncate(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Makes text fit for a header: short, and with no line break or other control character.
pub(crate) fn one_line(text: &str, bytes: usize) -> String {
    let words =
        truncate(text, 4 * bytes).split(|next: char| next.is_whitespace() || next.is_control());
    truncate(&words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "), bytes).to_owned()
}
