//! `.env` files. Nothing in one is ever expanded, and no error shows a part of it.
//!
//! The usual libraries fill `$NAME` from the environment or cut `pa$word#1` at the `#`, silently.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use stowbox_model::error::Result;

use super::text;

const BLANKS: [char; 3] = [' ', '\t', '\u{a0}'];
const UNCLOSED: &str = "the quote is never closed";

type Parsed<T> = Result<T, &'static str>;

/// Reads the `NAME=VALUE` lines of a file or a pipe, which errors call `path`. Of two with one name,
/// the last wins.
pub fn read_env_file(file: File, path: &Path) -> Result<BTreeMap<String, String>> {
    let text = text::read_open(file, path)?;
    let mut variables = BTreeMap::new();
    let mut rest = text.as_str();
    loop {
        // Files that were joined with `cat` have a byte order mark each.
        rest = rest.trim_start_matches(|next: char| next.is_whitespace() || next == '\u{feff}');
        let start = text.len() - rest.len();
        match rest.chars().next() {
            None => return Ok(variables),
            Some('#') => drop(take_line(&mut rest)),
            Some(_) => {
                let (name, value) = take_assignment(&mut rest)
                    .map_err(|fault| text::error_at(path, &text, start, fault))?;
                variables.insert(name.to_owned(), value);
            }
        }
    }
}

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    let line;
    (line, *rest) = rest.split_once('\n').unwrap_or((rest, ""));
    line
}

fn take_assignment<'a>(rest: &mut &'a str) -> Parsed<(&'a str, String)> {
    let end = rest.find(['=', '\n']).filter(|end| rest[*end..].starts_with('='));
    let (name, after) = rest.split_at(end.ok_or("expected NAME=VALUE")?);
    let name = name.trim_end();
    let name = name.strip_prefix("export").filter(|it| it.starts_with(BLANKS)).unwrap_or(name);
    let name = name.trim_start();
    if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it)) {
        return Err("a variable's name may hold only letters, digits, `_`, `.` and `-`");
    }
    *rest = &after[1..];
    let value = match rest.trim_start_matches(BLANKS).chars().next() {
        Some('"' | '\'') => take_quoted(rest)?,
        Some('“' | '‘' | '„') => return Err("the value has curly quotes; use \" or '"),
        _ => without_comment(take_line(rest)).trim().to_owned(),
    };
    Ok((name, value))
}

/// As in a shell, a `#` starts a comment only after a blank.
fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices('#').map(|(start, _)| start);
    starts.find(|start| line[..*start].ends_with(BLANKS)).map_or(line, |start| &line[..start])
}

/// Quoted parts may be joined as a shell joins them: `'it'\''s'`.
fn take_quoted(rest: &mut &str) -> Parsed<String> {
    let mut value = String::new();
    *rest = rest.trim_start_matches(BLANKS);
    loop {
        if let Some(inside) = rest.strip_prefix('\'') {
            let part;
            (part, *rest) = inside.split_once('\'').ok_or(UNCLOSED)?;
            value.push_str(part);
        } else if let Some(inside) = rest.strip_prefix('"') {
            *rest = unescape(inside, &mut value)?;
        } else if let Some(after) = rest.strip_prefix("\\'") {
            value.push('\'');
            *rest = after;
        } else {
            break;
        }
    }
    match take_line(rest).trim_start().chars().next() {
        None | Some('#') => Ok(value),
        Some(_) => Err("text follows the closing quote"),
    }
}

/// Adds what stands before the closing `"` to `value`, and returns what follows it.
fn unescape<'a>(inside: &'a str, value: &mut String) -> Parsed<&'a str> {
    let mut characters = inside.chars();
    loop {
        match characters.next().ok_or(UNCLOSED)? {
            '"' => return Ok(characters.as_str()),
            '\\' => match characters.next().ok_or(UNCLOSED)? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                plain @ ('\\' | '"' | '$' | '`') => value.push(plain),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}
