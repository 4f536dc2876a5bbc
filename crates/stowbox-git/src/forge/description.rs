//! Writes a pull request's title, and the part of its body that is stowbox's.
//!
//! The job's summary comes first. Below a rule follows what stowbox itself knows, in HTML that no
//! sanitised text can hold. Each part has a limit, which keeps the whole under GitHub's.

use super::markdown::{code, inline};
use super::references::defused;
use super::sanitize::{code_block, sanitize};
use super::summary::{Summary, joined, requested_closings, without_lines};
use super::text;
use crate::secrets::Scanner;

const MAX_OUTPUT_CHARS: usize = 6_000;
const MAX_NOTES: usize = 10;
/// How the line that says why the work is not ready starts, and how the last line does.
pub(super) const BANNER: &str = "> **Not ready to merge:**";
pub(super) const FOOTER: &str = "<sub>stowbox run ";
pub(super) const RULE: &str = "---";
/// Stands for a verdict once a thread that may not describe the pull request has pushed to it.
pub(super) const OUTDATED_CHECK: &str = "<p>⚪ Check not run on the commits pushed since</p>";

/// What a pull request says of its thread. Only `summary` is Markdown.
#[derive(Debug, Clone, Copy, Default)]
pub struct RunSummary<'a> {
    /// What the jobs say of the change, as [`Summary::parse`] reads it.
    pub summary: &'a str,
    /// The user's tasks. Only the issues that they ask to have closed are published.
    pub tasks: &'a [String],
    /// The latest run's id.
    pub run_id: &'a str,
    /// Why the work is not ready to merge, as a clause.
    pub draft_reason: Option<&'a str>,
    /// The thread's check.
    pub check: Option<CheckResult<'a>>,
    /// What else a reviewer should know, each about a file or a branch.
    pub notes: &'a [Note],
}

/// What the check says of the pushed commit.
#[derive(Debug, Clone, Copy)]
pub struct CheckResult<'a> {
    /// The command.
    pub command: &'a str,
    /// The commit's short id.
    pub commit: &'a str,
    /// Whether it succeeded, or `None` if it has not run on that commit's files.
    pub passed: Option<bool>,
    /// Its output, of which the end is shown.
    pub output: &'a str,
}

/// A remark of stowbox's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// The file or branch that it is about.
    pub subject: String,
    /// The rest of the sentence.
    pub remark: String,
}

/// A pull request's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    /// One line.
    pub title: String,
    /// Markdown.
    pub body: String,
}

/// Describes a thread's work, with `***` for each secret.
pub fn describe(run: &RunSummary, secrets: &Scanner) -> Description {
    // Strip colour codes first: one can start inside a secret. Mask before truncating or escaping,
    // which would disguise one.
    let mask = |text: &str| secrets.mask(&text::printable(text));
    let Summary { title, body } = Summary::parse(&mask(run.summary));
    let title = if title.is_empty() { format!("stowbox run {}", run.run_id) } else { title };
    let tasks: Vec<_> = run.tasks.iter().map(|task| mask(task)).collect();
    let closing = requested_closings(tasks.iter().map(String::as_str));

    let banner = |reason| format!("{BANNER} {}.", inline(&mask(reason)));
    let parts = [
        run.draft_reason.map(banner).unwrap_or_default(),
        sanitize(&without_lines(&body, &closing), secrets),
        closing.join("\n"),
    ];
    let own = [
        run.check.map(|check| check_line(check, &mask)).unwrap_or_default(),
        list(run.notes, &mask),
        format!("{FOOTER}{}</sub>", code(run.run_id)),
    ];
    let [parts, own] = [parts, own].map(|parts| joined(parts.iter().map(String::as_str)));
    let rule = if parts.is_empty() { "" } else { RULE };
    Description { title: defused(&title), body: joined([&*parts, rule, &*own]) + "\n" }
}

/// Returns `body` as a section, for a pull request that another thread has described.
pub(super) fn as_follow_up(title: &str, body: &str) -> String {
    let (banner, rest) =
        body.split_once("\n\n").filter(|_| body.starts_with(BANNER)).unwrap_or(("", body));
    let rule = if rest.lines().any(|line| line == RULE) { "" } else { RULE };
    joined([banner, &format!("### Follow-up: {}", inline(title)), rule, rest])
}

pub(super) fn is_check_line(line: &str) -> bool {
    let words = line.strip_prefix("<p>").or_else(|| line.strip_prefix("<details><summary>"));
    words
        .and_then(|it| it.strip_prefix(['✅', '❌', '⚪']))
        .is_some_and(|it| it.starts_with(" Check"))
}

fn check_line(check: CheckResult, mask: &dyn Fn(&str) -> String) -> String {
    let (sign, verdict) = match check.passed {
        Some(true) => ('✅', "Check passed"),
        Some(false) => ('❌', "Check failed"),
        None => ('⚪', "Check not run"),
    };
    let line = format!("{sign} {verdict} on {}: {}", check.commit, code(&mask(check.command)));
    let output = mask(check.output);
    if output.trim().is_empty() {
        return format!("<p>{line}</p>");
    }
    let output = code_block(&output, text::tail, MAX_OUTPUT_CHARS);
    format!("<details><summary>{line}</summary>\n\n{output}\n\n</details>")
}

fn list(notes: &[Note], mask: &dyn Fn(&str) -> String) -> String {
    let item = |Note { subject, remark }: &Note| {
        format!("- {} {}.", code(&mask(subject)), inline(&mask(remark)))
    };
    let mut items: Vec<_> = notes.iter().take(MAX_NOTES).map(item).collect();
    if notes.len() > MAX_NOTES {
        items.push(format!("- And {} more.", notes.len() - MAX_NOTES));
    }
    items.join("\n")
}
