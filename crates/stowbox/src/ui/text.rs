//! Text for terminals. Much of what stowbox prints was written by an agent or a remote.

use std::fmt::Write;

/// Makes control characters visible, so that the text cannot drive the terminal or hide itself.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for next in text.replace("\r\n", "\n").chars() {
        let reorders_text = matches!(next, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders_text || (next.is_control() && !matches!(next, '\n' | '\t')) {
            safe.extend(next.escape_default());
        } else {
            safe.push(next);
        }
    }
    safe
}

/// Returns the start of `text` on one line of at most `width` characters.
pub(crate) fn one_line(text: &str, width: usize) -> String {
    let words: Vec<&str> = text.split_whitespace().take(width).collect();
    let line = printable(&words.join(" "));
    match line.chars().nth(width) {
        Some(_) => line.chars().take(width - 1).chain(['…']).collect(),
        None => line,
    }
}

/// Lays rows out in aligned columns.
pub(crate) fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| printable(&cell).replace('\n', "\\n"))).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] =
        std::array::from_fn(|column| if column + 1 < N { width(column).min(200) } else { 0 });
    let mut table = String::new();
    for row in &rows {
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(table, "{cell:width$}  ");
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_shown_and_not_obeyed() {
        assert_eq!(
            printable("a\x1b]0;title\x07\rb\u{9b}\r\n\té"),
            "a\\u{1b}]0;title\\u{7}\\rb\\u{9b}\n\té"
        );
    }

    #[test]
    fn a_long_text_is_cut_to_the_width() {
        assert_eq!(one_line("one\ntwo  three", 9), "one two …");
        assert_eq!(one_line("one\ntwo", 7), "one two");
    }
}
