//! Makes a sandbox's Markdown harmless, and leaves the rest of it as it was written.
//!
//! A forge acts on a text with the token's authority: it closes issues, notifies people, loads
//! images and, on GitLab, runs commands. A parser finds the code, where little of that applies.
//! Outside the code, each character that could start any of it is escaped.
//!
//! An edit can change how the rest parses, so the passes repeat until one changes nothing.

use std::collections::BTreeSet;
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Tag, TagEnd};

use super::markdown::{self, MAX_BACKTICKS, parse};
use super::references::{WORD_JOINER, is_mention, with_joiners, without_closing};
use super::text;
use crate::secrets::Scanner;

const MAX_CHARS: usize = 30_000;
const MAX_PASSES: usize = 16;
/// The entities that stay. Any other could spell a mention or a keyword.
const ENTITIES: [&str; 9] = ["amp", "gt", "lt", "quot", "nbsp", "mdash", "ndash", "rarr", "times"];
/// Tags that only lay text out. They are dropped, since they would be noise as text.
const LAYOUT_TAGS: [&str; 3] = ["br", "details", "summary"];

/// Returns `markdown` with `***` for each secret, and with no mention, closing keyword, quick
/// action, raw HTML or image. It imitates neither stowbox's markers nor its line about the check,
/// and it leaves no block open.
pub fn sanitize(markdown: &str, secrets: &Scanner) -> String {
    // Colour codes go first, as one can start inside a secret. A cut would disguise a secret too.
    let original = text::truncate(&secrets.mask(&text::printable(markdown)), MAX_CHARS);
    let mut text = original.clone();
    for _ in 0..MAX_PASSES {
        let next = match without_html(&text) {
            Some(next) => secrets.mask(&next),
            None => without_markers(&without_closing(&escaped(&text))),
        };
        let next = text::truncate(next.trim_start_matches('\n').trim_end(), MAX_CHARS);
        if next == text {
            match open_fence(&text) {
                None => return text,
                Some(fence) if fence.len() <= MAX_BACKTICKS => return format!("{text}\n{fence}"),
                Some(_) => break,
            }
        }
        text = next;
    }
    code_block(&original, text::truncate, MAX_CHARS)
}

/// Shows `text` as it is, in a block that it cannot close. `shorten` cuts it to `limit` characters.
pub(super) fn code_block(text: &str, shorten: fn(&str, usize) -> String, limit: usize) -> String {
    markdown::fenced(&without_markers(&without_closing(text)), shorten, limit)
}

/// Drops comments and escapes tags. Returns `None` if there are none.
fn without_html(text: &str) -> Option<String> {
    let (mut result, mut copied) = (String::new(), 0);
    for (event, range) in parse(text) {
        let start = text[range.clone()].find('<').map(|at| range.start + at);
        let is_html = matches!(event, Event::Html(_) | Event::InlineHtml(_));
        let Some(start) = start.filter(|start| is_html && *start >= copied) else { continue };
        // What follows in a line of a block may turn out to be code, so it waits for the next pass.
        if !text[range.start..start].trim().is_empty() {
            continue;
        }
        let rest = &text[start..];
        let name = rest[1..].trim_start_matches('/').split(|c: char| !c.is_alphanumeric()).next();
        let is_layout = LAYOUT_TAGS.contains(&name.unwrap_or_default());
        let comment = rest.strip_prefix("<!").filter(|rest| rest.starts_with("--"));
        let tag_end = text[start..range.end].find('>').filter(|_| is_layout);
        let (length, replacement) = match (comment.and_then(|rest| rest.find("-->")), tag_end) {
            (Some(end), _) => ("<!".len() + end + "-->".len(), ""),
            (None, Some(end)) => (end + 1, if name == Some("br") { " " } else { "" }),
            (None, None) => (1, "&lt;"),
        };
        result.extend([&text[copied..start], replacement]);
        copied = start + length;
    }
    (copied > 0).then(|| result + &text[copied..])
}

/// The parts of a text that the parser has recognised.
#[derive(Default)]
struct Structure {
    /// In order, each with whether every forge's parser takes it for code.
    code: Vec<(Range<usize>, bool)>,
    images: BTreeSet<usize>,
    autolinks: BTreeSet<usize>,
    /// Where the language stands in each diagram that names an address, which it may load.
    diagrams: BTreeSet<usize>,
}

impl Structure {
    fn of(text: &str) -> Self {
        let mut found = Self::default();
        for (event, range) in parse(text) {
            let source = &text[range.clone()];
            match event {
                Event::Start(Tag::CodeBlock(kind)) => {
                    if matches!(kind, CodeBlockKind::Fenced(info) if info.starts_with("mermaid"))
                        && source.contains("//")
                    {
                        found.diagrams.extend(source.find("mermaid").map(|at| range.start + at));
                    }
                    found.code.push((range, true));
                }
                // Parsers differ on where a table's cell or a bare address ends.
                Event::Code(_) => {
                    let is_certain = !source.contains(['\n', '|']) && !is_in_url(text, range.start);
                    found.code.push((range, is_certain));
                }
                Event::Start(Tag::Image { .. }) => drop(found.images.insert(range.start)),
                Event::Start(Tag::Link {
                    link_type: LinkType::Autolink | LinkType::Email, ..
                }) => drop(found.autolinks.insert(range.start)),
                _ => {}
            }
        }
        found
    }
}

fn escaped(text: &str) -> String {
    let structure = Structure::of(text);
    let mut code = structure.code.iter().peekable();
    let mut result = String::with_capacity(text.len());
    let (mut is_escaped, mut is_line_blank) = (false, true);
    for (at, c) in text.char_indices() {
        while code.next_if(|(range, _)| range.end <= at).is_some() {}
        let in_code = code.peek().filter(|(range, _)| range.start <= at).map(|(_, it)| *it);
        let (before, rest) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_line_start = before.is_empty() || before.ends_with('\n');
        let is_command = is_line_blank && markdown::is_quick_action(&text[at..]);
        let starts_tag =
            c == '<' && rest.starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c));
        // Gitea shows `[[a.png]]` as an image.
        let starts_image = matches!(c, '!' | '[') && rest.trim_start_matches('\\').starts_with('[');
        let is_active = starts_tag || starts_image || (c == '@' && is_mention(text, at));

        match (c, in_code) {
            // Older GitLabs end any fence at three backticks, and take what follows for commands.
            ('/', Some(_)) if is_command && is_line_start => result.push_str(" /"),
            (_, Some(_)) if structure.diagrams.contains(&at) => result.push_str("text m"),
            (_, Some(false)) if is_active => result.extend([c, WORD_JOINER]),
            (_, Some(_)) => result.push(c),
            ('/', None) if is_command => result.extend([WORD_JOINER, c]),
            ('<', None) if is_escaped || structure.autolinks.contains(&at) => result.push(c),
            ('<', None) if starts_tag => result.push_str("&lt;"),
            ('&', None) if !is_escaped && starts_unknown_entity(rest) => result.push_str("&amp;"),
            // The image becomes a link.
            ('!', None) if structure.images.contains(&at) => result.push(WORD_JOINER),
            ('@' | '$', None) if (is_active || c == '$') && is_in_url(text, at) => {
                result.push_str(if c == '@' { "%40" } else { "%24" });
            }
            // A formula or a stray backtick would move the bounds of the code for some parser.
            ('$' | '`', None) if !is_escaped => result.extend(['\\', c]),
            // So would GitLab's fenced quotes and front matter.
            ('>', None) if is_line_blank && rest.starts_with(">>") => result.push_str("\\>"),
            ('-' | '+' | ';', None) if at == 0 && rest.chars().take(2).eq([c, c]) => {
                result.extend(['\\', c]);
            }
            _ if is_active => result.extend([c, WORD_JOINER]),
            _ => {
                if matches!(c, 'c' | 'C') && starts_verdict(&text[at..]) && starts_line(before) {
                    result.push_str("The agent reports: ");
                }
                result.push(c);
            }
        }
        is_escaped = c == '\\' && !is_escaped && in_code.is_none();
        is_line_blank = c == '\n' || (is_line_blank && c.is_whitespace());
    }
    result
}

/// Breaks up stowbox's markers and its verdict, for programs that search the raw text.
fn without_markers(text: &str) -> String {
    let is_marker = |rest: &str| {
        rest.strip_prefix("<!--").is_some_and(|rest| rest.trim_start().starts_with("stowbox"))
    };
    let starts = text.match_indices(['<', 'C']).map(|(at, _)| at);
    let found = starts.filter(|at| is_marker(&text[*at..]) || starts_verdict(&text[*at..]));
    with_joiners(text, found.map(|at| at + 1))
}

fn starts_verdict(text: &str) -> bool {
    let starts =
        |words: &str| text.get(..words.len()).is_some_and(|it| it.eq_ignore_ascii_case(words));
    starts("check passed") || starts("check failed")
}

/// Returns whether only markup and symbols stand in the last line of `before`.
fn starts_line(before: &str) -> bool {
    before.chars().rev().take_while(|c| *c != '\n').all(|c| !c.is_alphabetic())
}

fn starts_unknown_entity(rest: &str) -> bool {
    let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '#').unwrap_or(rest.len());
    length > 0 && rest[length..].starts_with(';') && !ENTITIES.contains(&&rest[..length])
}

fn is_in_url(text: &str, at: usize) -> bool {
    const REACH: usize = 512;
    let before = &text[text.floor_char_boundary(at.saturating_sub(REACH))..at];
    let word = before.rsplit(|c: char| c.is_whitespace() || c == '<').next().unwrap_or_default();
    word.contains("://") || word.contains("www.")
}

/// Returns the fence that would close the text's last block, if that block would swallow what
/// follows.
fn open_fence(text: &str) -> Option<&str> {
    let followed = format!("{text}\n\nmore");
    let (Event::End(TagEnd::CodeBlock), range) = parse(&followed).last()? else { return None };
    let block = text.get(range.start..)?.trim_start();
    let rest = block.trim_start_matches(block.chars().next()?);
    Some(&block[..block.len() - rest.len()])
}
