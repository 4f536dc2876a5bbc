//! Fits text to a forge's limits and title conventions.

use crate::text::steers_text;

/// The shortest limit on a title among the forges.
const MAX_TITLE_CHARS: usize = 255;
/// What makes a draft on GitLab or Gitea, at the start of a title and in any case.
const DRAFT_MARKS: [&str; 5] = ["draft:", "[draft]", "(draft)", "wip:", "[wip]"];

/// Cuts `text` to at most `limit` characters, the last of them an ellipsis if any were lost.
pub(super) fn cut(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    text.chars().take(limit - 1).chain(['…']).collect()
}

/// Joins the words of `text` with single spaces, and drops control characters.
pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || steers_text(c) || c == '\u{feff}');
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
    cut(&format!("{}{rest}", draft_mark.unwrap_or_default()), MAX_TITLE_CHARS)
}
