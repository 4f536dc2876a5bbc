//! Parses and builds git's lists, and makes its messages safe to print.

use std::io;

use crate::Oid;

/// Returns whether a character is a control character or a bidirectional override.
pub(crate) fn is_display_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces the characters that could control a terminal.
pub(crate) fn printable(text: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(text.as_ref()).replace(is_display_control, "\u{fffd}")
}

/// Splits the output of a `-z` command.
pub(crate) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// Joins the input of a `-z` command.
pub(crate) fn terminated(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Cursor<Vec<u8>> {
    io::Cursor::new(items.into_iter().flat_map(|item| [item.as_ref(), b"\0"].concat()).collect())
}

/// The input of a command that reads revisions: what `wanted` reach and `known` do not.
pub(crate) fn revisions<'a>(
    wanted: impl IntoIterator<Item = &'a Oid>,
    known: impl IntoIterator<Item = &'a Oid>,
) -> io::Cursor<String> {
    let wanted = wanted.into_iter().map(|oid| format!("{oid}\n"));
    io::Cursor::new(wanted.chain(known.into_iter().map(|oid| format!("^{oid}\n"))).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_and_changes_of_direction_are_replaced() {
        assert_eq!(super::printable("a\x1bb\u{202e}c\u{2066}"), "a\u{fffd}b\u{fffd}c\u{fffd}");
    }
}
