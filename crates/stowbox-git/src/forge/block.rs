//! Finds stowbox's block in a pull request's body, and replaces it.
//!
//! Invariant: what a person wrote stays. Text outside the block is kept byte for byte, and their
//! edits inside it are merged with the new text.

use super::markdown;
use super::marker::{BEGIN, END, Marker, digest};
use super::merge::{merge, status_of, unticked};

/// Room for the markers and the blank lines around them.
const FRAME_CHARS: usize = 200;

/// A body, split around stowbox's block.
pub(super) struct Body {
    pub(super) before: String,
    /// The block's content as it is now, which is empty if there is no block.
    pub(super) inside: String,
    pub(super) after: String,
}

impl Body {
    /// Splits a body that has both markers.
    pub(super) fn marked(body: &str) -> Option<(Self, Marker)> {
        let first = body.find(BEGIN)?;
        let end = first + body[first..].find(END)?;
        let begin = body[..end].rfind(BEGIN)?;
        let (fields, inside) = body[begin + BEGIN.len()..end].split_once("-->")?;
        let (before, after) = (body[..begin].into(), body[end + END.len()..].into());
        Some((Self { before, inside: inside.into(), after }, Marker::parse(fields)))
    }

    /// Splits a body that has lost a marker or both. Unless `written` is still there unchanged, all
    /// of the body is a person's, and the block goes after it.
    pub(super) fn unmarked(body: &str, written: &str) -> Self {
        let mut body = body.replace(END, "");
        if let Some(begin) = body.find(BEGIN)
            && let Some(length) = body[begin..].lines().next().and_then(|line| line.find("-->"))
        {
            body.replace_range(begin..begin + length + "-->".len(), "");
        }
        let as_saved = [written.to_owned(), written.replace('\n', "\r\n")];
        let mut splits = as_saved.iter().filter(|text| !text.is_empty()).filter_map(|text| {
            let (before, after) = body.split_once(text.as_str())?;
            let is_whole_lines = (before.is_empty() || before.ends_with('\n'))
                && (after.is_empty() || after.starts_with(['\r', '\n']));
            is_whole_lines.then_some((before, written, after))
        });
        let (before, inside, after) = splits.next().unwrap_or((body.as_str(), "", ""));
        Self { before: before.into(), inside: inside.into(), after: after.into() }
    }

    /// Returns the body with `text` in the block, and as much of `text` as there was room for.
    /// `written` is what the thread last put there. Without it, only the status lines are replaced.
    pub(super) fn with_block(
        &self,
        marker: &mut Marker,
        written: Option<&str>,
        text: &str,
        max_chars: usize,
    ) -> (String, String) {
        let Self { before, inside, after } = self;
        let written = match written {
            // The answer to the last request was lost.
            _ if digest(text) == marker.text => text.to_owned(),
            Some(written) => written.to_owned(),
            None => status_of(inside),
        };
        let count = |text: &str| text.chars().count();
        let is_edited = !inside.is_empty() && digest(inside) != digest(&written);
        let added = if is_edited { count(&merge(&written, inside, "")) } else { 0 };
        let taken = FRAME_CHARS + count(before) + count(after) + added;
        let text = fit(text.trim(), max_chars.saturating_sub(taken));
        marker.text = digest(&text);
        let shown = if is_edited { merge(&written, inside, &text) } else { text.clone() };
        (self.around(marker, &shown), text)
    }

    /// Returns the body with `shown` as the block's content.
    pub(super) fn around(&self, marker: &Marker, shown: &str) -> String {
        let Self { before, after, .. } = self;
        let gap = if before.is_empty() || before.ends_with('\n') { "" } else { "\n\n" };
        format!("{before}{gap}{marker}\n\n{shown}\n\n{END}{after}")
    }

    /// Returns what `marker` was written with, if people have at most ticked boxes since.
    pub(super) fn unedited(&self, marker: &Marker) -> Option<String> {
        let blank = Vec::from_iter(self.inside.lines().map(unticked)).join("\n");
        [self.inside.clone(), blank].into_iter().find(|text| digest(text) == marker.text)
    }
}

/// Drops whole blocks from the end. A cut within one could expose what its backticks enclose.
fn fit(text: &str, room: usize) -> String {
    const CUT: &str = "\n\n…";
    if text.chars().count() <= room {
        return text.to_owned();
    }
    let limit = text.char_indices().nth(room.saturating_sub(CUT.len())).map_or(0, |(at, _)| at);
    let ends = markdown::parse_blocks(text).map(|(_, range)| range.end);
    let end = ends.take_while(|end| *end <= limit).last().unwrap_or(0);
    format!("{}{CUT}", text[..end].trim_end()).trim_start().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "Adds a.\n\n- [ ] Tested\n\n```\nok\n```\n\nCheck failed";
    const NEW: &str = "Adds b.\n\n- [ ] Tested\n\nCheck passed";

    fn rewrite(body: &str, written: &str, text: &str) -> String {
        let (body, mut marker) = Body::marked(body)
            .unwrap_or_else(|| (Body::unmarked(body, written), Marker::default()));
        body.with_block(&mut marker, Some(written), text, 1000).0
    }

    fn fresh(text: &str) -> String {
        rewrite("", "", text)
    }

    #[test]
    fn text_around_the_block_stays_byte_for_byte_as_a_browser_saved_it() {
        let edited = format!("Above  \n\n{}\n\nBelow 🙂\n", fresh(OLD)).replace('\n', "\r\n");
        let expected = format!("Above  \r\n\r\n{}\r\n\r\nBelow 🙂\r\n", fresh(NEW));
        assert_eq!(rewrite(&edited, OLD, NEW), expected);
    }

    #[test]
    fn a_cut_never_falls_within_a_fence() {
        assert_eq!(fit("Adds a.\n\n```\none\n\ntwo and more\n```", 25), "Adds a.\n\n…");
    }

    #[test]
    fn a_ticked_box_stays_ticked_even_once_its_task_is_gone() {
        let once = rewrite(&fresh(OLD).replace("[ ]", "[x]"), OLD, NEW);
        assert_eq!(once, fresh(NEW).replace("[ ]", "[x]"));
        assert_eq!(rewrite(&once, NEW, NEW), once);
        assert!(rewrite(&once, NEW, "Other").contains("Other\n\n- [x] Tested\n\n<!--"));
    }

    #[test]
    fn lost_markers_come_back_around_unchanged_text_and_after_changed_text() {
        let body = fresh(OLD);
        let without_begin = body.split_once("-->").unwrap().1;
        for damaged in [&body.replace(END, ""), without_begin, OLD, &OLD.replace('\n', "\r\n")] {
            assert_eq!(rewrite(damaged, OLD, NEW).trim(), fresh(NEW));
        }
        assert_eq!(rewrite("All mine", OLD, NEW), format!("All mine\n\n{}", fresh(NEW)));
    }

    #[test]
    fn the_block_gives_way_when_the_body_is_full() {
        let theirs = "é".repeat(780);
        let body = rewrite(&theirs, "", NEW);
        assert!(body.starts_with(&theirs) && body.chars().count() <= 1000);
        assert!(body.ends_with(&format!("Adds b.\n\n…\n\n{END}")), "{body}");
    }
}
