//! Recognises the body that stowbox 0.1.0 wrote, which has no markers, so that it becomes a block.

use super::block::Body;
use super::marker::{DraftState, Marker, digest};
use super::{text, title};

const BANNER: &str = "> **This is a draft.** ";
const TASK: &str = "### Task";
const LAST_WORDS: &str = "### The agent's last words";
const HEADINGS: [&str; 5] = [TASK, LAST_WORDS, "### Check passed", "### Check failed", "### Notes"];
const MAX_TITLE_CHARS: usize = 100;

/// Returns the body's parts, how that release left the pull request, and the lines that it wrote.
/// Unless one of `runs` wrote them, the task and the agent's words are not among those lines.
pub(super) fn recognize(body: &str, runs: &[&str]) -> Option<(Body, Marker, String)> {
    let lines: Vec<&str> = body.split_inclusive('\n').collect();
    let is_footer = |pair: &[&str]| {
        let id = pair[1].trim_end().strip_prefix("stowbox run ").unwrap_or_default();
        pair[0].trim_end() == "---" && id.len() == 12 && id.bytes().all(|b| b.is_ascii_hexdigit())
    };
    let first =
        lines.iter().position(|line| line.starts_with(BANNER) || line.trim_end() == TASK)?;
    let end = first + lines[first..].windows(2).rposition(is_footer)? + 2;

    let run = lines[end - 1].trim_end().trim_start_matches("stowbox run ");

    // Everything that it quoted was in a fence.
    let (mut written, mut fence, mut heading, mut task) = (Vec::new(), None, "", None);
    for line in lines[first..end - 2].iter().map(|line| line.trim_end()) {
        if fence.is_some() {
            fence = fence.filter(|fence| *fence != line);
            task = task.or(Some(line).filter(|line| heading == TASK && !line.is_empty()));
        } else if line.starts_with("```") && line.ends_with("`text") {
            fence = line.strip_suffix("text");
        } else if HEADINGS.contains(&line) {
            heading = line;
        } else if !(line.is_empty()
            || line.starts_with(BANNER)
            || (heading == "### Notes" && line.starts_with("- ")))
        {
            continue;
        }
        if runs.contains(&run) || ![TASK, LAST_WORDS].contains(&heading) {
            written.push(line);
        }
    }
    written.extend(lines[end - 2..end].iter().map(|line| line.trim_end()));
    let written = written.join("\n");

    let given_title = text::truncate(&text::one_line(task.unwrap_or_default()), MAX_TITLE_CHARS);
    let marker = Marker {
        text: digest(&written),
        title: digest(&title::words_of(&given_title)),
        run: digest(run),
        state: DraftState::of(lines[first].starts_with(BANNER)),
        ..Marker::default()
    };
    let after = lines[end..].concat();
    let after = if after.trim().is_empty() { String::new() } else { format!("\n{after}") };
    let body = Body { before: lines[..first].concat(), inside: lines[first..end].concat(), after };
    Some((body, marker, written))
}
