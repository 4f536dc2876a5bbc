//! A job's own account of its change: a title, and a body in Markdown.
//!
//! It holds the text as it was written. What is published goes through `sanitize` or `defused`.

use std::fmt;

use pulldown_cmark::Tag;

use super::markdown::{blocks, parse_blocks, plain, prose};
use super::references::{closing_lines, defused};
use super::text;

const MAX_TITLE_CHARS: usize = 100;
/// The width to which a commit message's prose is wrapped, once a line is over the usual limit.
const COMMIT_WIDTH: usize = 72;
const MAX_COMMIT_WIDTH: usize = 100;
const MAX_COMMIT_BODY_CHARS: usize = 4_000;
/// A shorter sentence, such as "All done.", says nothing of a change.
const MIN_TITLE_WORDS: usize = 3;

/// What a job says of its change. It displays as the text of `/data/pull-request.md`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// One line, which is empty if the job gave none.
    pub title: String,
    /// Markdown.
    pub body: String,
}

impl Summary {
    /// Reads a text whose first line is the title, with or without a heading's marks.
    pub fn parse(text: &str) -> Self {
        let text = text::printable(text);
        let mut rest = text.trim_start();
        // A file that began as a copy of a template may open with its comments.
        while let Some((_, after)) = rest.strip_prefix("<!--").and_then(|it| it.split_once("-->")) {
            rest = after.trim_start();
        }
        let (first, mut body) = rest.split_once('\n').unwrap_or((rest, ""));
        let (second, after) = body.split_once('\n').unwrap_or((body, ""));
        if !second.is_empty() && second.trim_end().chars().all(|c| matches!(c, '=' | '-')) {
            body = after;
        }
        let unmarked = first.trim_start_matches('#');
        let title =
            text::one_line(if unmarked.is_empty() || unmarked.starts_with(char::is_whitespace) {
                unmarked
            } else {
                first
            });
        // `## Summary` starts a template, and the title was forgotten.
        if first.starts_with("##") && !title.contains(' ') {
            return Self { title: String::new(), body: rest.trim_end().to_owned() };
        }
        let body = body.trim_start_matches('\n').trim_end();
        match title.chars().count() > MAX_TITLE_CHARS {
            // The line is a paragraph, and none of it may be lost.
            true => Self { title: first_sentence(&title), body: joined([&title, body]) },
            false => Self { title, body: body.to_owned() },
        }
    }

    /// Reads an agent's final message, whose first sentence is the title if it says enough.
    pub fn of_message(message: &str) -> Self {
        let message = text::printable(message);
        let paragraphs = blocks(&message).filter_map(|(tag, source)| {
            matches!(tag, Tag::Paragraph | Tag::Heading { .. }).then(|| plain(source))
        });
        let mut sentences = paragraphs.take(2).flat_map(|it| sentences(&it));
        let title = sentences.find(|it| it.split_whitespace().count() >= MIN_TITLE_WORDS);
        Self { title: title.unwrap_or_default(), body: message.trim().to_owned() }
    }

    /// Adds a section to the body.
    pub fn append(&mut self, section: &str) {
        self.body = joined([&self.body, text::printable(section).trim()]);
    }

    /// Adds an account of a later step, under the heading that the last one has.
    pub fn append_follow_up(&mut self, step: &str) {
        const HEADING: &str = "### Follow-up";
        let has_heading = blocks(&self.body).any(|(_, source)| source == HEADING);
        if !has_heading && !step.is_empty() {
            self.append(HEADING);
        }
        self.append(step);
    }

    /// Puts the body into `template`: under its first heading if that asks for a summary, or above it.
    pub fn fill(&mut self, template: &str) {
        const ASKING: [&str; 5] = ["what", "summary", "descri", "change", "overview"];
        let template = text::printable(template);
        let asks = |heading: &str| ASKING.iter().any(|it| heading.to_lowercase().contains(it));
        let first = parse_blocks(&template).find(|(tag, _)| *tag != Tag::HtmlBlock);
        let heading = first
            .filter(|(tag, at)| matches!(tag, Tag::Heading { .. }) && asks(&template[at.clone()]));
        let (above, below) = template.split_at(heading.map_or(0, |(_, at)| at.end));
        self.body = joined([above.trim(), &self.body, below.trim()]);
    }

    /// Returns this without the blocks that `earlier` has too.
    pub fn without_blocks_of(mut self, earlier: &str) -> Self {
        let known: Vec<_> = blocks(earlier).map(|(_, source)| source).collect();
        let new = blocks(&self.body).map(|(_, source)| source).filter(|it| !known.contains(it));
        self.body = joined(new);
        self
    }

    /// Returns `subject` with this title's prefix, such as `fix(cart): `, if it has one.
    pub fn in_same_style(&self, subject: &str) -> String {
        let is_prefix = |start: &&str| {
            start.starts_with(|c: char| c.is_ascii_lowercase()) && !start.contains(' ')
        };
        let prefix_of =
            |title| str::split_once(title, ": ").map(|(start, _)| start).filter(is_prefix);
        let mut letters = subject.chars();
        match (prefix_of(&self.title), prefix_of(subject), letters.next()) {
            (Some(prefix), None, Some(first)) => {
                let (prefix, first) = (prefix.trim_end_matches('!'), first.to_lowercase());
                format!("{prefix}: {first}{}", letters.as_str())
            }
            _ => subject.to_owned(),
        }
    }

    /// Returns the text as a commit message that closes only the issues that the user's `task`
    /// names. It leaves out what belongs to a form: headings, comments, checklists and tables.
    pub fn commit_message(&self, task: &str) -> String {
        let closing = requested_closings([task]);
        let body = without_lines(&self.body, &closing);
        let is_checklist = |list: &str| ["[ ] ", "[x] ", "[X] "].iter().any(|it| list.contains(it));
        let kept = blocks(&body).filter_map(|(tag, source)| match tag {
            Tag::Paragraph if source.trim_end_matches('.') == self.title => None,
            Tag::List(_) if is_checklist(source) => None,
            Tag::Paragraph | Tag::List(_) | Tag::BlockQuote(_) => Some(wrapped(source)),
            Tag::CodeBlock(_) => Some(source.to_owned()),
            _ => None,
        });
        let kept: Vec<_> = kept.collect();
        let body = text::truncate(&joined(kept.iter().map(String::as_str)), MAX_COMMIT_BODY_CHARS);
        // Defused as one text, since a keyword and its reference may stand in different parts.
        let message = defused(&format!("{}\n\n{body}", self.title));
        format!("{}\n\n{}", message.trim_end(), closing.join("\n")).trim_end().to_owned()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", joined([&format!("# {}", self.title), self.body.as_str()]))
    }
}

/// Returns a line such as `Fixes #12` for each issue that the user's tasks ask to have closed.
pub(super) fn requested_closings<'a>(tasks: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    const MAX_ISSUES: usize = 20;
    let mut lines: Vec<String> = Vec::new();
    for line in tasks.into_iter().flat_map(|task| closing_lines(&prose(&text::printable(task)))) {
        if lines.len() < MAX_ISSUES && lines.iter().all(|it| issue_of(it) != issue_of(&line)) {
            lines.push(line);
        }
    }
    lines
}

/// Drops the lines of `body` that say only what one of the `closing` lines does.
pub(super) fn without_lines(body: &str, closing: &[String]) -> String {
    let is_repeat = |line: &str| match closing_lines(line).as_slice() {
        [own] if line.split_whitespace().count() == 2 => {
            closing.iter().any(|it| issue_of(it) == issue_of(own))
        }
        _ => false,
    };
    Vec::from_iter(body.lines().filter(|line| !is_repeat(line))).join("\n")
}

fn issue_of(closing_line: &str) -> Option<&str> {
    closing_line.rsplit(' ').next()
}

/// Joins the parts that are not empty, as paragraphs.
pub(super) fn joined<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n\n")
}

fn first_sentence(paragraph: &str) -> String {
    sentences(paragraph).into_iter().next().unwrap_or_default()
}

/// Splits a paragraph into titles: each without its full stop, and cut between words if it is long.
fn sentences(paragraph: &str) -> Vec<String> {
    let title = |sentence: &str| {
        let sentence = text::one_line(sentence.trim_end_matches(['.', '!', ':', ' ']));
        let cut = text::truncate(&sentence, MAX_TITLE_CHARS);
        match cut.rsplit_once(' ').filter(|_| cut != sentence) {
            Some((words, _)) => format!("{words}…"),
            None => cut,
        }
    };
    paragraph.split(". ").flat_map(|part| part.split("! ")).map(title).collect()
}

fn wrapped(block: &str) -> String {
    let wrap = |line: &str| {
        if line.chars().count() <= MAX_COMMIT_WIDTH {
            return line.to_owned();
        }
        let words = line.trim_start_matches([' ', '-', '*']);
        let mut lines = vec![line[..line.len() - words.len()].to_owned()];
        let indent = if lines[0].ends_with(' ') { " ".repeat(lines[0].len()) } else { "".into() };
        for (number, word) in words.split_whitespace().enumerate() {
            let last = lines.len() - 1;
            // Git takes a line that starts with `#` for a comment.
            let fits = lines[last].chars().count() + word.chars().count() < COMMIT_WIDTH;
            match number {
                0 => lines[last].push_str(word),
                _ if fits || word.starts_with('#') => lines[last].extend([" ", word]),
                _ => lines.push(format!("{indent}{word}")),
            }
        }
        lines.join("\n")
    };
    Vec::from_iter(block.lines().map(wrap)).join("\n")
}
