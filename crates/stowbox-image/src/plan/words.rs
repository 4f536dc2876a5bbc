//! A Dockerfile's quotes, backslashes and variables.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

pub(crate) type BuildVariables = BTreeMap<String, String>;
type ParseResult<T> = Result<T, String>;

const MAX_DEPTH: usize = 32;
/// The kernel's limit on one argument or variable.
const MAX_WORD: usize = 128 << 10;

/// Reads all of `text` as one word.
pub(crate) fn word(text: &str, variables: &BuildVariables) -> ParseResult<String> {
    WordReader::new(text.trim(), variables).word(|_| false, 0)
}

/// Expands the variables of a here-document, in which quotes are only text.
pub(crate) fn document(text: &str, variables: &BuildVariables) -> ParseResult<String> {
    WordReader::new(text, variables).quoted(None, 0)
}

/// Reads `A=1 B="2 3" C`. A name alone has no value.
pub(crate) fn pairs(
    text: &str,
    variables: &BuildVariables,
) -> ParseResult<Vec<(String, Option<String>)>> {
    let (mut reader, mut pairs) = (WordReader::new(text, variables), Vec::new());
    loop {
        while reader.rest.next_if(|next| next.is_whitespace()).is_some() {}
        if reader.rest.peek().is_none() {
            return Ok(pairs);
        }
        let name = reader.word(|next| next == '=' || next.is_whitespace(), 0)?;
        if name.is_empty() || name.contains('=') {
            return Err("a variable needs a name".into());
        }
        let value = reader.rest.next_if_eq(&'=').map(|_| reader.word(char::is_whitespace, 0));
        pairs.push((name, value.transpose()?));
    }
}

/// Reads what follows `ENV`: pairs, or the older `NAME VALUE`.
pub(crate) fn assignments(text: &str, variables: &BuildVariables) -> ParseResult<BuildVariables> {
    match text.split_once(char::is_whitespace).filter(|(first, _)| !first.contains('=')) {
        Some((name, value)) => Ok([(name.to_owned(), word(value, variables)?)].into()),
        None => (pairs(text, variables)?.into_iter())
            .map(|(name, value)| value.ok_or(format!("{name} has no value")).map(|it| (name, it)))
            .collect(),
    }
}

struct WordReader<'a> {
    rest: Peekable<Chars<'a>>,
    variables: &'a BuildVariables,
}

impl<'a> WordReader<'a> {
    fn new(text: &'a str, variables: &'a BuildVariables) -> Self {
        Self { rest: text.chars().peekable(), variables }
    }

    fn word(&mut self, ends: fn(char) -> bool, depth: usize) -> ParseResult<String> {
        let mut word = String::new();
        while let Some(next) = self.rest.next_if(|next| !ends(*next)) {
            match next {
                '\\' => word.extend(self.rest.next()),
                '$' => word += &self.variable(depth)?,
                '"' => word += &self.quoted(Some('"'), depth)?,
                '\'' => {
                    word.extend(std::iter::from_fn(|| self.rest.next_if(|next| *next != '\'')));
                    self.rest.next().ok_or("a quote is not closed")?;
                }
                other => word.push(other),
            }
            check_length(&word)?;
        }
        Ok(word)
    }

    fn quoted(&mut self, end: Option<char>, depth: usize) -> ParseResult<String> {
        let mut text = String::new();
        loop {
            match self.rest.next() {
                next if next == end => return Ok(text),
                None => return Err("a quote is not closed".into()),
                Some('$') => text += &self.variable(depth)?,
                Some('\\') => {
                    let is_special = |next: &char| "$\\".contains(*next) || Some(*next) == end;
                    text.push(self.rest.next_if(is_special).unwrap_or('\\'));
                }
                Some(other) => text.push(other),
            }
            check_length(&text)?;
        }
    }

    /// Reads what follows a `$`.
    fn variable(&mut self, depth: usize) -> ParseResult<String> {
        let is_braced = self.rest.next_if_eq(&'{').is_some();
        let letters = || self.rest.next_if(|next| next.is_alphanumeric() || *next == '_');
        let name: String = std::iter::from_fn(letters).collect();
        let mut value = self.variables.get(&name).cloned();
        if !is_braced && name.is_empty() {
            return Ok("$".into());
        } else if !is_braced || self.rest.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default());
        } else if depth == MAX_DEPTH {
            return Err("variables are nested too deeply".into());
        }
        if self.rest.next_if_eq(&':').is_some() {
            value.take_if(|value| value.is_empty());
        }
        let (operator, other) = (self.rest.next(), self.word(|next| next == '}', depth + 1)?);
        match (operator, self.rest.next()) {
            (Some('-'), Some(_)) => Ok(value.unwrap_or(other)),
            (Some('+'), Some(_)) => Ok(value.map(|_| other).unwrap_or_default()),
            (Some('?'), Some(_)) => value.ok_or(format!("{name} is not set: {other}")),
            _ => Err(format!("after ${{{name} come only }}, :-, :+ or :?")),
        }
    }
}

fn check_length(text: &str) -> ParseResult<()> {
    if text.len() > MAX_WORD { Err("a value is over 128 KiB".into()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known() -> BuildVariables {
        [("A", "1 2"), ("EMPTY", "")].map(|(name, value)| (name.into(), value.into())).into()
    }

    #[test]
    fn values_are_expanded_as_docker_does() {
        for (text, value) in [
            ("V=$A", "1 2"),
            ("V=${A}x$NONE", "1 2x"),
            (r#"V="$A \"b\" \n""#, r#"1 2 "b" \n"#),
            ("V='$A'\\ \\$A", "$A $A"),
            ("V=${EMPTY:-${A}}${EMPTY-x}", "1 2"),
            ("V=${A:+:$A}${NONE:+x}", ":1 2"),
            ("V=a=b$", "a=b$"),
            ("V  two  $A", "two  1 2"),
        ] {
            assert_eq!(assignments(text, &known()).unwrap()["V"], value, "{text}");
        }
    }

    #[test]
    fn a_broken_or_endless_value_is_refused() {
        let (deep, long) =
            (format!("V={}", "${N:-".repeat(9999)), format!("V={}", "$A".repeat(99_999)));
        for text in ["V", "=1", "V=\"a", "V='a", "V=${A", "V=${A%x}", "V=${N:?why}", &deep, &long] {
            assert!(assignments(text, &known()).is_err(), "{text:.20}");
        }
    }
}
