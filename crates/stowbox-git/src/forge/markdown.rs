//! Reads Markdown as forges do, and writes plain text as Markdown.

use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag};

use super::references::{WORD_JOINER, defused};
use super::text;

/// Longer runs of backticks are broken up, since a fence must be longer than any of them.
pub(super) const MAX_BACKTICKS: usize = 16;
const MAX_LINE_CHARS: usize = 500;

/// Returns the events of `text`, each with its source.
pub(super) fn parse(text: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS;
    Parser::new_ext(text, options).into_offset_iter()
}

/// Returns the outermost blocks of `text`, each with its source.
pub(super) fn blocks(text: &str) -> impl Iterator<Item = (Tag<'_>, &str)> {
    parse_blocks(text).map(|(tag, range)| (tag, text[range].trim_end()))
}

/// Returns the outermost blocks of `text`, each with its place.
pub(super) fn parse_blocks(text: &str) -> impl Iterator<Item = (Tag<'_>, Range<usize>)> {
    let mut end = 0;
    parse(text).filter_map(move |(event, range)| match event {
        Event::Start(tag) if range.start >= end => {
            end = range.end;
            Some((tag, range))
        }
        _ => None,
    })
}

/// Returns `text` without what its author only quotes: code and block quotes.
pub(super) fn prose(text: &str) -> String {
    let (mut prose, mut copied) = (String::new(), 0);
    for (event, range) in parse(text) {
        let is_quoted =
            matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_) | Tag::BlockQuote(_)));
        if is_quoted && range.start >= copied {
            prose.extend([&text[copied..range.start], "\n"]);
            copied = range.end;
        }
    }
    prose + &text[copied..]
}

/// Returns the words of `text` without their emphasis, links and tags. Code keeps its backticks.
pub(super) fn plain(text: &str) -> String {
    let piece = |(event, range): (Event, Range<usize>)| match event {
        Event::Text(words) => words.into_string(),
        Event::Code(_) => text[range].to_owned(),
        Event::InlineHtml(tag) if !tag.starts_with("<!--") => tag.into_string(),
        Event::SoftBreak | Event::HardBreak => " ".into(),
        _ => String::new(),
    };
    parse(text).map(piece).collect()
}

/// Puts `text` in a fence that it cannot close. `shorten` cuts it to `limit` characters.
pub(super) fn fenced(text: &str, shorten: fn(&str, usize) -> String, limit: usize) -> String {
    let too_many = "`".repeat(MAX_BACKTICKS);
    let text = text.replace(&too_many, &format!("{too_many}{WORD_JOINER}"));
    let indent = |line| format!("{}{line}", if is_quick_action(line) { " " } else { "" });
    let lines: Vec<String> = text.trim_matches('\n').lines().map(indent).collect();
    let text = shorten(&lines.join("\n"), limit);
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// Returns whether `line` starts as one of GitLab's commands does, such as `/merge`.
pub(super) fn is_quick_action(line: &str) -> bool {
    line.strip_prefix('/').is_some_and(|rest| {
        let after = rest.trim_start_matches(|c: char| c != '/' && !c.is_whitespace());
        after.len() < rest.len() && !after.starts_with('/')
    })
}

/// Turns text into one line of Markdown that shows it, and that mentions and links nothing.
pub(super) fn inline(text: &str) -> String {
    let mut markdown = String::new();
    for c in defused(&text::one_line(text)).chars() {
        if r"\`*_~[]<>&$|#".contains(c) {
            markdown.push('\\');
        }
        markdown.push(c);
        if matches!(c, '#' | '<' | '[') {
            markdown.push(WORD_JOINER);
        }
    }
    text::truncate(&markdown, MAX_LINE_CHARS)
}

/// Shows one line of `text` as code, in Markdown and within stowbox's own HTML alike.
pub(super) fn code(text: &str) -> String {
    const MAX_CHARS: usize = 100;
    let mut html = String::from("<code>");
    for c in defused(&text::truncate(&text::one_line(text), MAX_CHARS)).chars() {
        match c {
            '&' => html.push_str("&amp;"),
            '<' => html.push_str("&lt;"),
            '>' => html.push_str("&gt;"),
            '\\' | '`' | '*' | '_' | '~' | '[' | '$' => html.push_str(&format!("&#{};", c as u32)),
            _ => html.push(c),
        }
    }
    html + "</code>"
}
