//! Merges people's edits of stowbox's block with stowbox's next text, line by line.
//!
//! People win a conflict. The status lines are the exception, since they must be true.

use std::collections::{HashMap, HashSet};

use pulldown_cmark::{Event, Tag};
use similar::{Algorithm, DiffTag};

use super::description::{BANNER, FOOTER, RULE, is_check_line};
use super::markdown;

/// How many lines that both sides changed are traced to their new wording.
const MAX_CONFLICTS: usize = 100;

/// What stowbox itself states.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Status {
    Banner,
    Check,
    Footer,
}

/// What makes two pieces the same one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Status(Status),
    Text(String),
}

/// A line, or lines that must not be parted: outside its fence, code could mention people.
#[derive(Clone)]
struct Piece {
    key: Key,
    text: String,
    /// The number of blank lines above it.
    gap: usize,
}

impl Piece {
    fn is_status(&self) -> bool {
        matches!(self.key, Key::Status(_))
    }
}

/// How one side changed the pieces that stowbox last wrote.
struct Side<'a> {
    /// What has become of each.
    kept: Vec<Option<&'a Piece>>,
    /// What is new above each, and at the end.
    added: Vec<&'a [Piece]>,
}

impl<'a> Side<'a> {
    fn of(written: &[Piece], changed: &'a [Piece], is_persons: bool) -> Self {
        let mut side =
            Self { kept: vec![None; written.len()], added: vec![&[]; written.len() + 1] };
        let keys = |pieces: &[Piece]| Vec::from_iter(pieces.iter().map(|it| it.key.clone()));
        let mut next = 0;
        for step in similar::capture_diff_slices(Algorithm::Myers, &keys(written), &keys(changed)) {
            let (tag, old, new) = step.as_tag_tuple();
            let old = next..next + old.len();
            next = old.end;
            if tag == DiffTag::Equal {
                old.zip(&changed[new]).for_each(|(at, piece)| side.kept[at] = Some(piece));
                continue;
            }
            // Each paragraph of a person's takes the place of one that they replaced.
            let mut ends = (old.start + 1..old.end).filter(|at| written[*at].gap > 0);
            let mut start = new.start;
            for paragraph in changed[new].chunk_by(|_, below| below.gap == 0) {
                let at = if is_persons { ends.next().unwrap_or(old.end) } else { old.start };
                let end = start + paragraph.len();
                side.added[at] = &changed[start - side.added[at].len()..end];
                start = end;
            }
        }
        side
    }
}

/// Returns `next`, with what people did to turn `written` into `now`.
pub(super) fn merge(written: &str, now: &str, next: &str) -> String {
    let (written, now, mut next) = (pieces(written), pieces(now), pieces(next));
    let theirs = Side::of(&written, &now, true);
    let removed = written.iter().zip(&theirs.kept).filter(|(_, kept)| kept.is_none());
    let removed = Vec::from_iter(removed.map(|(old, _)| old).filter(|old| !old.is_status()));
    trace_rewordings(&removed, &written, &mut next);
    let ours = Side::of(&written, &next, false);

    // A line that they removed or wrote themselves is not added elsewhere.
    let added = theirs.added.iter().flat_map(|run| run.iter()).filter(|it| !it.is_status());
    let settled = removed.iter().copied().chain(added);
    let settled: HashSet<_> =
        settled.filter(|it| words(&it.text).next().is_some()).map(|it| &it.key).collect();
    let pairs = written.iter().zip(&theirs.kept).filter_map(|(old, new)| Some((old, (*new)?)));
    let ticked: HashMap<_, _> = pairs
        .filter(|(old, new)| !old.is_status() && old.text != new.text)
        .map(|(old, new)| (&old.key, &new.text))
        .collect();
    let with_tick = |piece: &Piece, gap| {
        let text = ticked.get(&piece.key).map_or(&piece.text, |text| *text).clone();
        Piece { key: piece.key.clone(), text, gap }
    };
    let staying: HashSet<_> = next.iter().map(|piece| &piece.key).collect();

    let mut merged = Vec::new();
    for at in 0..=written.len() {
        let (by_them, by_us) = (theirs.added[at], ours.added[at]);
        // Whichever side carries on the list or paragraph above goes first.
        let leads = by_them.first().is_some_and(|it| it.gap == 0)
            || at.checked_sub(1).is_some_and(|above| theirs.kept[above].is_none());
        let split = if leads { 0 } else { by_us.iter().take_while(|it| it.gap == 0).count() };
        let own = |run: &[Piece]| {
            let (mut kept, mut gap) = (Vec::new(), 0);
            for piece in run {
                gap = piece.gap.max(gap);
                if !settled.contains(&piece.key) {
                    kept.push(with_tick(piece, std::mem::take(&mut gap)));
                }
            }
            kept
        };
        merged.extend(own(&by_us[..split]));
        merged.extend(by_them.iter().filter(|it| !it.is_status()).cloned());
        merged.extend(own(&by_us[split..]));

        let Some(old) = written.get(at) else { break };
        match (theirs.kept[at], ours.kept[at]) {
            (shown, new) if old.is_status() => {
                merged.extend(new.cloned());
                merged.extend(shown.and_then(|shown| remark(&old.text, &shown.text)));
            }
            (Some(shown), Some(new)) => {
                merged.push(with_tick(new, if shown.gap == old.gap { new.gap } else { shown.gap }));
            }
            (Some(shown), None) if shown.text != old.text && !staying.contains(&old.key) => {
                merged.push(shown.clone());
            }
            _ => {}
        }
    }
    merged.sort_by_key(|piece| piece.key != Key::Status(Status::Banner));
    joined(&merged)
}

/// Returns the part of a block that any thread may replace: the status lines and their rule.
pub(super) fn status_of(block: &str) -> String {
    let mut pieces = pieces(block);
    let rule = pieces.iter().rposition(|piece| piece.text == RULE);
    let mut places = 0..;
    pieces.retain(|piece| places.next() == rule || piece.is_status());
    joined(&pieces)
}

/// Returns `block` with `line` in place of a verdict of the check, if it has one.
pub(super) fn with_check_line(block: &str, line: &str) -> Option<String> {
    let mut pieces = pieces(block);
    let check = pieces.iter_mut().find(|piece| piece.key == Key::Status(Status::Check))?;
    check.text = line.to_owned();
    Some(joined(&pieces))
}

/// Where stowbox rewords a line that people have `removed` or changed, it stays that line.
fn trace_rewordings(removed: &[&Piece], written: &[Piece], next: &mut [Piece]) {
    let known: HashSet<_> = written.iter().map(|piece| &piece.key).collect();
    let staying: HashSet<_> = next.iter().map(|piece| piece.key.clone()).collect();
    for old in removed.iter().filter(|old| !staying.contains(&old.key)).take(MAX_CONFLICTS) {
        let before: HashSet<_> = words(&old.text).collect();
        let likeness = |piece: &Piece| {
            let after: HashSet<_> = words(&piece.text).collect();
            200 * before.intersection(&after).count() / (before.len() + after.len()).max(1)
        };
        let new = next.iter_mut().filter(|it| !it.is_status() && !known.contains(&it.key));
        let best = new.map(|piece| (likeness(piece), piece)).max_by_key(|(percent, _)| *percent);
        if let Some((50.., piece)) = best {
            piece.key = old.key.clone();
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Returns what someone added to a status line, if they took nothing from it.
fn remark(written: &str, shown: &str) -> Option<Piece> {
    let same = written.chars().zip(shown.chars()).take_while(|(old, new)| old == new);
    let start: usize = same.map(|(old, _)| old.len_utf8()).sum();
    let text = shown[start..].strip_suffix(&written[start..])?.trim().to_owned();
    (!text.is_empty()).then(|| Piece { key: Key::Text(text.clone()), text, gap: 1 })
}

fn pieces(text: &str) -> Vec<Piece> {
    let text = text.trim();
    let lines = Vec::from_iter(text.lines().map(str::trim_end).zip(lines_in_code(text)));
    let (mut pieces, mut rest, mut gap) = (Vec::new(), &lines[..], 1);
    while let [(line, _), below @ ..] = rest {
        if line.is_empty() {
            (rest, gap) = (below, gap + 1);
            continue;
        }
        let status = match *line {
            line if line.starts_with(BANNER) => Some(Status::Banner),
            line if line.starts_with(FOOTER) => Some(Status::Footer),
            line => is_check_line(line).then_some(Status::Check),
        };
        let is_folded = status == Some(Status::Check) && line.starts_with("<details>");
        let end = is_folded.then(|| below.iter().position(|it| *it == ("</details>", false)));
        let code = || below.iter().take_while(|(_, is_code)| *is_code).count();
        let (own, after) = rest.split_at(1 + end.flatten().map_or_else(code, |end| end + 1));
        let text = Vec::from_iter(own.iter().map(|(line, _)| *line)).join("\n");
        let key = status.map_or_else(|| Key::Text(unticked(&text)), Key::Status);
        pieces.push(Piece { key, text, gap });
        (rest, gap) = (after, 0);
    }
    // Two blanks at a line's end are a line break.
    let breaks: HashSet<_> = text.lines().filter_map(|line| line.strip_suffix("  ")).collect();
    for piece in pieces.iter_mut().filter(|piece| breaks.contains(piece.text.as_str())) {
        piece.text.push_str("  ");
    }
    pieces
}

fn joined(pieces: &[Piece]) -> String {
    let (mut text, mut follows_status) = (String::new(), false);
    for piece in pieces {
        if !text.is_empty() {
            let least = usize::from(follows_status || piece.is_status());
            text.push_str(&"\n".repeat(1 + piece.gap.max(least)));
        }
        text.push_str(&piece.text);
        follows_status = piece.is_status();
    }
    text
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
pub(super) fn unticked(line: &str) -> String {
    let line = line.trim_end();
    let item = line.trim_start_matches(|c: char| c.is_ascii_digit() || " \t-*+.)".contains(c));
    match item.strip_prefix("[x]").or_else(|| item.strip_prefix("[X]")) {
        Some(task) => format!("{}[ ]{task}", &line[..line.len() - item.len()]),
        None => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "Adds a.\nIt does not round.\n\n| Land | Rate |\n|---|---|\n| US | 9 |\n| UK | 5 |\n\nFixes #1";
    const FAILED: &str = "> **Not ready to merge:** it failed.\n\nAdds a.\n\n---\n\n\
        <details><summary>❌ Check failed on 1</summary>\n\n```\nno\n```\n\n</details>\n\n<sub>stowbox run 1</sub>";
    const PASSED: &str =
        "Adds a.\n\n---\n\n<p>✅ Check passed on 2</p>\n\n<sub>stowbox run 2</sub>";

    #[test]
    fn edits_stay_in_place_and_win_over_a_rewording() {
        let edit = |text: &str| {
            let text = text.replace("\nIt does not round.", "").replace("Fixes #1", "Part of #1");
            text.replace("| 9 |", "| 12 |")
        };
        let next = format!("{}\n\nMore.", TABLE.replace("| 5 |", "| 6 |"));
        assert_eq!(merge(TABLE, &edit(TABLE).replace('\n', "\r\n"), &next), edit(&next));
        assert_eq!(merge(&next, &edit(&next), &next), edit(&next));
        let reworded = next.replace("| 9 |", "| 10 |").replace("not round", "not round yet");
        assert_eq!(merge(TABLE, &edit(TABLE), &reworded), edit(&next));
    }

    #[test]
    fn a_new_description_arrives_beside_a_persons_line() {
        assert_eq!(merge("One\n\nTwo", "One\n\nMine", "Other\n\nWords"), "Other\n\nWords\n\nMine");
        assert_eq!(merge("- a", "- a\n\nMine", "- a\n- b"), "- a\n- b\n\nMine");
        assert_eq!(merge("- a", "- a\n- mine", "- a\n\nMore"), "- a\n- mine\n\nMore");
        let merged = merge("- a\n- b\n\nEnd", "- a\n- c\n\nLast", "- a\n- b\n\nMore\n\nEnd");
        assert_eq!(merged, "- a\n- c\n\nMore\n\nLast");
        assert_eq!(merge("One", "One\n\nMine", "One\n\nMine"), "One\n\nMine");
    }

    #[test]
    fn edited_code_stays_whole() {
        let code = |lines: &str| format!("```\n{lines}\n```");
        let merged = merge(&code("a\n\nb"), &code("a\n\nb @all"), &code("a\n\nb\nc"));
        assert_eq!(merged, code("a\n\nb @all"));
    }

    #[test]
    fn status_lines_stay_true_and_a_remark_on_one_is_kept() {
        assert_eq!(merge(FAILED, PASSED, FAILED), FAILED);
        assert_eq!(merge(FAILED, "Adds a.\n\n---", FAILED), FAILED);
        let remarked = FAILED.replace("it failed.", "it failed. Ann is on it.");
        assert_eq!(merge(FAILED, &remarked, PASSED), format!("Ann is on it.\n\n{PASSED}"));
        let other = FAILED.replace("Adds a.", "Adds b.");
        let both = FAILED.replace("Adds a.", "Adds a.\n\nAdds b.");
        assert_eq!(merge(&status_of(PASSED), PASSED, &other), both);
    }
}
