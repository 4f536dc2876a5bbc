//! Finds stowbox's block in a pull request's body, and replaces it.
//!
//! Invariant: what a person wrote stays. Text outside the block is kept byte for byte, a box that
//! they ticked inside it stays ticked, and any other line of theirs moves to just below it.

use std::collections::HashMap;

use pulldown_cmark::{Event, Tag};
use similar::{Algorithm, DiffTag};

use super::marker::{BEGIN, END, Marker, digest};
use super::{markdown, text};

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
    /// `written` is what stowbox last put there; without it, an edited block is kept whole.
    pub(super) fn with_block(
        &self,
        marker: &mut Marker,
        written: Option<&str>,
        text: &str,
        max_chars: usize,
    ) -> (String, String) {
        let blank = Vec::from_iter(self.inside.lines().map(unticked)).join("\n");
        let written = written.or((digest(&blank) == marker.text).then_some(&*blank));
        let edits = match written {
            _ if digest(&self.inside) == marker.text => Edits::default(),
            Some(written) => Edits::between(written, &self.inside, text),
            None => Edits::all_of(&self.inside),
        };
        let theirs = [&self.before, &self.after, &edits.kept].map(|it| it.chars().count());
        let text =
            fit(text.trim(), max_chars.saturating_sub(FRAME_CHARS + theirs.iter().sum::<usize>()));
        marker.text = digest(&text);
        let shown =
            text.lines().map(|line| edits.ticked.get(&unticked(line)).copied().unwrap_or(line));
        let shown = Vec::from_iter(shown).join("\n");

        let Self { before, after, .. } = self;
        let gap = |is_needed: bool| if is_needed { "\n\n" } else { "" };
        let above = gap(!before.is_empty() && !before.ends_with('\n'));
        let below = match edits.kept.as_str() {
            "" => String::new(),
            kept => format!("\n\n{kept}{}", gap(!after.trim().is_empty())),
        };
        (format!("{before}{above}{marker}\n\n{shown}\n\n{END}{below}{after}"), text)
    }
}

/// What people did inside the block.
#[derive(Default)]
struct Edits<'a> {
    /// Each task whose box they ticked or cleared, by its [`unticked`] form.
    ticked: HashMap<String, &'a str>,
    /// The lines that they added or changed.
    kept: String,
}

impl<'a> Edits<'a> {
    fn all_of(now: &str) -> Self {
        const SUMMARY: &str = "An earlier description, which someone had edited";
        let kept = format!("<details><summary>{SUMMARY}</summary>\n\n{}\n\n</details>", now.trim());
        Self { kept, ..Self::default() }
    }

    /// Compares what was `written` with what is there `now`. `next` is about to replace it.
    fn between(written: &str, now: &'a str, next: &str) -> Self {
        let written: Vec<&str> = written.trim().lines().map(str::trim_end).collect();
        let is_code = lines_in_code(now.trim());
        let now: Vec<&str> = now.trim().lines().collect();
        let keys = |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| unticked(line)));
        let next = keys(&Vec::from_iter(next.lines()));

        let (mut ticked, mut passages) = (HashMap::new(), Vec::new());
        for change in similar::capture_diff_slices(Algorithm::Myers, &keys(&written), &keys(&now)) {
            let (tag, old, new) = change.as_tag_tuple();
            if tag != DiffTag::Equal {
                // Outside its fence, a line of a check's output could mention people or run a command.
                let is_code = !new.is_empty() && is_code[new.start];
                let passage = now[new].join("\n");
                let is_code = is_code && !passage.trim().is_empty();
                passages.push(if is_code {
                    markdown::fenced(&passage, text::truncate, usize::MAX)
                } else {
                    passage
                });
                continue;
            }
            let pairs = written[old].iter().zip(&now[new]);
            for (_, &line) in pairs.filter(|(old, new)| **old != new.trim_end()) {
                if next.contains(&unticked(line)) {
                    ticked.insert(unticked(line), line);
                } else {
                    passages.push(line.to_owned());
                }
            }
        }
        let passages = passages.iter().map(|it| it.trim_matches('\n'));
        let kept = Vec::from_iter(passages.filter(|it| !it.trim().is_empty())).join("\n\n");
        Self { ticked, kept }
    }
}

/// Says of each line whether it is within a code block that began above it.
fn lines_in_code(text: &str) -> Vec<bool> {
    let starts =
        markdown::parse(text).filter(|(event, _)| matches!(event, Event::Start(Tag::CodeBlock(_))));
    let mut blocks = starts.map(|(_, range)| range).peekable();
    let mut offset = 0;
    let is_in_block = |line: &str| {
        while blocks.next_if(|block| block.end <= offset).is_some() {}
        let is_inside = blocks.peek().is_some_and(|block| block.start < offset);
        offset += line.len();
        is_inside
    };
    text.split_inclusive('\n').map(is_in_block).collect()
}

/// Returns a line without its trailing blanks, and with its box cleared if it is a task.
fn unticked(line: &str) -> String {
    let line = line.trim_end();
    let item = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t-*+.)".contains(c));
    match item.strip_prefix("[x]").or_else(|| item.strip_prefix("[X]")) {
        Some(task) => format!("{}[ ]{task}", &line[..line.len() - item.len()]),
        None => line.to_owned(),
    }
}

/// Drops whole paragraphs from the end. A cut within one could expose what its backticks enclose.
fn fit(text: &str, room: usize) -> String {
    const CUT: &str = "\n\n…";
    if text.chars().count() <= room {
        return text.to_owned();
    }
    let limit = text.char_indices().nth(room.saturating_sub(CUT.len())).map_or(0, |(at, _)| at);
    let whole = text[..limit].rfind("\n\n").map_or("", |end| &text[..end]);
    format!("{whole}{CUT}").trim_start().to_owned()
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
    fn lines_written_inside_the_block_move_below_it_once() {
        let edited = fresh(OLD).replace("Adds a.", "Adds a, badly.");
        let edited = edited.replace("Check failed", "Check failed\n\n```\nmine\n```");
        let moved = rewrite(&edited.replace('\n', "\r\n"), OLD, NEW);
        assert_eq!(moved, format!("{}\n\nAdds a, badly.\n\n```\nmine\n```", fresh(NEW)));
        assert_eq!(rewrite(&moved, NEW, NEW), moved);
    }

    #[test]
    fn an_edited_line_of_code_stays_code() {
        let moved = rewrite(&fresh(OLD).replace("\nok\n", "\nok @all\n"), OLD, NEW);
        assert_eq!(moved, format!("{}\n\n```text\nok @all\n```", fresh(NEW)));
    }

    #[test]
    fn another_thread_keeps_an_edited_block_whole_and_a_ticked_one_ticked() {
        let rewrite = |body: &str| {
            let (body, mut marker) = Body::marked(body).unwrap();
            body.with_block(&mut marker, None, NEW, 1000).0
        };
        assert_eq!(rewrite(&fresh(OLD).replace("[ ]", "[x]")), fresh(NEW).replace("[ ]", "[x]"));
        let kept = rewrite(&fresh(OLD).replace("Adds a", "Mine"));
        assert!(kept.starts_with(&fresh(NEW)) && kept.contains(&OLD.replace("Adds a", "Mine")));
    }

    #[test]
    fn a_ticked_box_stays_ticked_even_once_its_task_is_gone() {
        let once = rewrite(&fresh(OLD).replace("[ ]", "[x]"), OLD, NEW);
        assert_eq!(once, fresh(NEW).replace("[ ]", "[x]"));
        assert_eq!(rewrite(&once, NEW, NEW), once);
        assert_eq!(rewrite(&once, NEW, "Other"), format!("{}\n\n- [x] Tested", fresh("Other")));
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
