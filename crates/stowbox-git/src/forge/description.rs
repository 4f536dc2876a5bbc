//! Writes a run's pull request title and body.
//!
//! A forge acts on what a body says, with the token's authority: it closes issues, notifies people
//! and, on GitLab, runs commands. So untrusted text goes in code fences that it cannot close, and
//! keywords that work even inside a fence are broken up. Other text is unchanged.
//!
//! Each part has a limit, which keeps the body under GitHub's, so no later truncation opens a
//! fence.

use super::text;
use crate::secrets::Scanner;

const MAX_TITLE_CHARS: usize = 100;
const MAX_PASSAGE_CHARS: usize = 16_000;
const MAX_OUTPUT_CHARS: usize = 6_000;
const MAX_NOTE_CHARS: usize = 800;
const MAX_NOTES: usize = 20;
/// Longer runs of backticks are broken up, since a fence must be longer than any of them.
const MAX_BACKTICKS: usize = 16;
/// Invisible, but it ends a word for a forge's patterns.
const WORD_JOINER: char = '\u{2060}';
/// The beginnings of the words with which some forge closes or reopens an issue.
const CLOSING_STEMS: [&str; 5] = ["clos", "fix", "resolv", "implement", "reopen"];

/// What a pull request says of a run. Every field is plain text, not Markdown.
#[derive(Debug, Clone, Copy, Default)]
pub struct RunSummary<'a> {
    /// The task. Its first line becomes the title.
    pub task: &'a str,
    /// The agent's final message.
    pub final_message: Option<&'a str>,
    /// The run's id.
    pub run_id: &'a str,
    /// Why the pull request is a draft, as a sentence.
    pub draft_reason: Option<&'a str>,
    /// The result of the run's check.
    pub check: Option<CheckResult<'a>>,
    /// Anything else that a reviewer should know, such as files left out.
    pub notes: &'a [String],
}

/// The result of the run's check command.
#[derive(Debug, Clone, Copy)]
pub struct CheckResult<'a> {
    /// The command.
    pub command: &'a str,
    /// Whether it succeeded.
    pub passed: bool,
    /// Its output, of which the end is shown.
    pub output: &'a str,
}

/// A pull request's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    /// One line.
    pub title: String,
    /// Markdown.
    pub body: String,
}

/// Describes a run, with `***` for each secret.
pub fn describe(run: &RunSummary, secrets: &Scanner) -> Description {
    // Strip colour codes first: one can start inside a secret. Mask before truncating or escaping,
    // which would disguise one.
    let mask = |text: &str| secrets.mask(&printable(text));
    let check = run.check.map(|check| (mask(check.command), check.passed, mask(check.output)));
    write(&RunSummary {
        task: &mask(run.task),
        final_message: run.final_message.map(mask).as_deref(),
        run_id: run.run_id,
        draft_reason: run.draft_reason.map(mask).as_deref(),
        check: (check.as_ref()).map(|(command, passed, output)| CheckResult {
            command,
            passed: *passed,
            output,
        }),
        notes: &run.notes.iter().map(|note| mask(note)).collect::<Vec<_>>(),
    })
}

fn write(run: &RunSummary) -> Description {
    let first_line = run.task.lines().map(text::one_line).find(|line| !line.is_empty());
    let title = first_line.unwrap_or_else(|| format!("stowbox run {}", text::one_line(run.run_id)));

    let mut parts = Vec::new();
    if let Some(reason) = run.draft_reason {
        parts.push(format!("> **This is a draft.** {}", inline(reason)));
    }
    if !run.task.trim().is_empty() {
        parts.push(format!("### Task\n\n{}", fenced(run.task, text::truncate, MAX_PASSAGE_CHARS)));
    }
    if let Some(words) = run.final_message.filter(|words| !words.trim().is_empty()) {
        let words = fenced(&without_closing(words), text::truncate, MAX_PASSAGE_CHARS);
        parts.push(format!("### The agent's final message\n\n{words}"));
    }
    if let Some(check) = run.check {
        let verdict = if check.passed { "passed" } else { "failed" };
        let command = fenced(check.command, text::truncate, MAX_NOTE_CHARS);
        parts.push(format!("### Check {verdict}\n\n{command}"));
        if !check.output.trim().is_empty() {
            parts.push(fenced(&without_closing(check.output), tail, MAX_OUTPUT_CHARS));
        }
    }
    if !run.notes.is_empty() {
        parts.push(format!("### Notes\n\n{}", list(run.notes)));
    }
    parts.push(format!("---\nstowbox run {}", inline(run.run_id)));
    Description { title: text::truncate(&title, MAX_TITLE_CHARS), body: parts.join("\n\n") + "\n" }
}

fn list(notes: &[String]) -> String {
    let mut items: Vec<_> = notes.iter().take(MAX_NOTES).map(|note| inline(note)).collect();
    if notes.len() > MAX_NOTES {
        items.push(format!("and {} more", notes.len() - MAX_NOTES));
    }
    format!("- {}", items.join("\n- "))
}

/// Keeps the last `limit` characters.
fn tail(text: &str, limit: usize) -> String {
    match text.char_indices().nth_back(limit - 1) {
        Some((start, _)) if start > 0 => format!("…{}", &text[start..]),
        _ => text.to_owned(),
    }
}

fn fenced(text: &str, shorten: fn(&str, usize) -> String, limit: usize) -> String {
    let too_many = "`".repeat(MAX_BACKTICKS);
    let text = printable(text).replace(&too_many, &format!("{too_many}{WORD_JOINER}"));
    // Older GitLabs end any fence at three backticks, and take what follows for commands.
    let indent = |line| format!("{}{line}", if is_quick_action(line) { " " } else { "" });
    let lines: Vec<String> = text.trim_matches('\n').lines().map(indent).collect();
    let text = shorten(&lines.join("\n"), limit);
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

fn is_quick_action(line: &str) -> bool {
    let name = line.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
    name.is_some_and(|name| !name.is_empty() && !name.contains('/'))
}

/// Normalises line endings, and drops terminal sequences and other control characters.
fn printable(text: &str) -> String {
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
            _ if c.is_control() || c == '\u{feff}' => {}
            _ => printable.push(c),
        }
    }
    printable
}

/// Turns text into one line of Markdown that shows it, and that mentions and links nothing.
fn inline(text: &str) -> String {
    let mut markdown = String::new();
    for c in text::one_line(&without_closing(text)).chars() {
        if r"\`*_~[]<>&$|#".contains(c) {
            markdown.push('\\');
        }
        markdown.push(c);
        if matches!(c, '@' | '#') {
            markdown.push(WORD_JOINER);
        }
    }
    text::truncate(&markdown, MAX_NOTE_CHARS)
}

/// Breaks up `fixes` in `fixes #12` and the like. A fence is no defence: GitLab reads the raw
/// text, and any forge may copy it into the message of a squashed commit.
fn without_closing(text: &str) -> String {
    let text = printable(text);
    let lower = text.to_ascii_lowercase();
    let mut breaks: Vec<usize> = CLOSING_STEMS
        .iter()
        .flat_map(|stem| lower.match_indices(stem))
        .filter(|&(at, _)| is_followed_by_reference(&text[at..]))
        .map(|(at, _)| at + 1)
        .collect();
    breaks.sort_unstable();

    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for at in breaks {
        result.push_str(&text[copied..at]);
        result.push(WORD_JOINER);
        copied = at;
    }
    result + &text[copied..]
}

/// Whether the first word of `text` is followed by the name of an issue.
fn is_followed_by_reference(text: &str) -> bool {
    const REACH: usize = 1024;
    let near = &text[..text.floor_char_boundary(REACH)];
    let is_filler = |word: &str| {
        let word = word.trim_matches([':', ',']);
        ["", "issue", "issues"].iter().any(|filler| word.eq_ignore_ascii_case(filler))
    };
    let mut words = near.trim_start_matches(|c: char| c.is_ascii_alphabetic()).split_whitespace();
    // If only filler is within `REACH`, assume that a reference follows.
    words.find(|word| !is_filler(word)).map_or(near.len() < text.len(), is_reference)
}

/// Recognises `#1`, `acme/shop!1`, `gh-1`, a link to an issue, and a tracker's key such as
/// `SHOP-1`.
fn is_reference(word: &str) -> bool {
    const BEFORE_NUMBER: [&str; 8] =
        ["#", "!", "gh-", "issue:", "/issues/", "/pull/", "/pulls/", "/work_items/"];
    const STANDARDS: [&str; 5] = ["CVE", "ISO", "RFC", "SHA", "UTF"];
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let has_key = word.split([':', '/', '(', '[']).filter_map(|part| part.split_once('-')).any(
        |(project, rest)| {
            let is_key =
                project.starts_with(char::is_uppercase) && !project.contains(char::is_lowercase);
            is_key && is_number(rest) && !STANDARDS.contains(&project)
        },
    );
    let lower = word.to_ascii_lowercase();
    has_key || BEFORE_NUMBER.iter().any(|mark| lower.split(mark).skip(1).any(is_number))
}
