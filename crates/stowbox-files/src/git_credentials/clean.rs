//! Takes the credentials out of the text of one of git's files, and leaves every other byte.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A setting whose name ends in one of these holds a credential, whichever tool reads it.
const SECRET_NAMES: [&str; 13] = [
    "accesskey",
    "apikey",
    "cookie",
    "extraheader",
    "oauth",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];
/// So does one whose value has one of these, as a helper or an alias may.
const SECRET_VALUES: [&str; 4] = ["authorization:", "password=", "private-token:", "sshpass "];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    /// Git's configuration syntax.
    Settings,
    /// Nothing but credentials.
    Store,
    /// Any text that may hold a URL, such as a reflog.
    Text,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) content: Vec<u8>,
    /// The further settings that these name.
    pub(super) includes: Vec<PathBuf>,
    /// The credential stores that these name.
    pub(super) stores: Vec<PathBuf>,
}

impl Syntax {
    /// With `drops_helpers`, the settings that only say where a credential is go too.
    pub(super) fn clean(self, text: &[u8], drops_helpers: bool) -> Outcome {
        match self {
            Self::Settings => settings(text, drops_helpers),
            Self::Store => Outcome::default(),
            Self::Text if text.contains(&0) => {
                Outcome { content: text.into(), ..Outcome::default() }
            }
            Self::Text => Outcome { content: without_logins(text), ..Outcome::default() },
        }
    }
}

fn settings(text: &[u8], drops_helpers: bool) -> Outcome {
    let (mut outcome, mut section) = (Outcome::default(), Vec::new());
    for line in logical_lines(text) {
        let (header, rest) = split_header(line);
        if !header.is_empty() {
            section = word(&header.trim_ascii_start()[1..]);
            outcome.content.extend(without_logins(header));
        }
        // A setting that is commented out gives its value away all the same.
        let start = rest.iter().position(|byte| !b" \t#;".contains(byte)).unwrap_or(rest.len());
        let name = word(&rest[start..]);
        let value = rest[start + name.len()..].trim_ascii_start().strip_prefix(b"=");
        let value = unquoted(value.unwrap_or_default());
        if section.starts_with(b"include") && name == b"path" {
            outcome.includes.push(OsStr::from_bytes(value).into());
        }
        if section == b"credential" {
            outcome.stores.extend(store_file(value));
        }
        let is_helper = section == b"credential" && !name.is_empty();
        let kept = without_queries(&without_logins(rest));
        let is_secret = (SECRET_NAMES.iter().any(|end| name.ends_with(end.as_bytes()))
            && !value.is_empty())
            // The address of a proxy needs no scheme.
            || (name.ends_with(b"proxy") && kept.contains(&b'@'))
            || SECRET_VALUES.iter().any(|part| contains(&kept, part));
        if !(is_secret || is_helper && drops_helpers) {
            outcome.content.extend(kept);
        } else if !header.is_empty() {
            outcome.content.push(b'\n');
        }
    }
    outcome
}

/// Splits after each newline that no backslash escapes. A comment cannot be continued.
fn logical_lines(text: &[u8]) -> Vec<&[u8]> {
    let (mut lines, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        end += line.len();
        let backslashes = line.trim_ascii_end().iter().rev().take_while(|byte| **byte == b'\\');
        let is_comment = matches!(text[start..end].trim_ascii_start(), [b'#' | b';', ..]);
        if backslashes.count() % 2 == 0 || is_comment || end == text.len() {
            lines.push(&text[std::mem::replace(&mut start, end)..end]);
        }
    }
    lines
}

/// Splits off a line's `[section "subsection"]`, if it has one.
fn split_header(line: &[u8]) -> (&[u8], &[u8]) {
    let mut is_quoted = false;
    let end = line.iter().position(|byte| {
        is_quoted ^= *byte == b'"';
        *byte == b']' && !is_quoted
    });
    line.split_at(end.filter(|_| line.trim_ascii_start().starts_with(b"[")).map_or(0, |at| at + 1))
}

/// Returns the name that `text` starts with, in lower case.
fn word(text: &[u8]) -> Vec<u8> {
    let name = text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-');
    name.map(u8::to_ascii_lowercase).collect()
}

fn unquoted(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        [b'"' | b'\'', inner @ .., b'"' | b'\''] => inner,
        plain => plain,
    }
}

/// Returns the file of a helper such as `store --file=PATH`.
fn store_file(helper: &[u8]) -> Option<PathBuf> {
    let rest = helper.strip_prefix(b"store")?.trim_ascii_start().strip_prefix(b"--file")?;
    Some(OsStr::from_bytes(unquoted(rest.get(1..)?)).into())
}

/// Ignores letter case. `part` is in lower case.
pub(super) fn contains(text: &[u8], part: &str) -> bool {
    text.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

/// Calls `rewrite` with what comes before each `://`, and with the rest of that URL.
fn rewrite_urls(text: &[u8], rewrite: impl Fn(&[u8], &[u8]) -> Vec<u8>) -> Vec<u8> {
    let (mut out, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(at) = rest.windows(3).position(|window| window == b"://") {
        let (before, after) = rest.split_at(at + 3);
        let is_end = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'"';
        let url;
        (url, rest) = after.split_at(after.iter().position(is_end).unwrap_or(after.len()));
        out.extend(before);
        out.extend(rewrite(&before[..at], url));
    }
    out.extend(rest);
    out
}

/// Takes `USER:PASSWORD@` out of each URL. Over HTTP a user name alone may be a token.
fn without_logins(text: &[u8]) -> Vec<u8> {
    rewrite_urls(text, |before, url| {
        let authority = url.split(|byte| *byte == b'/').next().unwrap_or_default();
        let Some(at) = authority.iter().rposition(|byte| *byte == b'@') else { return url.into() };
        match url[..at].split(|byte| *byte == b':').next().filter(|_| before.ends_with(b"ssh")) {
            Some(user) => [user, &url[at..]].concat(),
            None => url[at + 1..].into(),
        }
    })
}

/// Cuts off each query that has a token, as in `?private_token=…`.
fn without_queries(text: &[u8]) -> Vec<u8> {
    rewrite_urls(text, |_, url| {
        let (path, query) =
            url.split_at(url.iter().position(|it| *it == b'?').unwrap_or(url.len()));
        let has_secret = SECRET_NAMES.iter().any(|name| contains(query, &format!("{name}=")));
        if has_secret { path.into() } else { url.into() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(text: &str) -> String {
        String::from_utf8(Syntax::Settings.clean(text.as_bytes(), true).content).unwrap()
    }

    #[test]
    fn settings_lose_their_credentials_and_nothing_else() {
        for (given, expected) in [
            (
                "[remote \"o\"]\n\turl = https://u:p@s@h/r@1\n",
                "[remote \"o\"]\n\turl = https://h/r@1\n",
            ),
            (
                "[url \"https://tok@h/\"]\n\tinsteadOf = h:\n",
                "[url \"https://h/\"]\n\tinsteadOf = h:\n",
            ),
            ("[lfs]\nurl = \"https://h/r?private_token=x\"\n", "[lfs]\nurl = \"https://h/r\"\n"),
            ("[a]\nurl = ssh://git:p@h/r", "[a]\nurl = ssh://git@h/r"),
            (
                "[http \"https://[::1]\"] extraHeader = X: y\n[a]\n",
                "[http \"https://[::1]\"]\n[a]\n",
            ),
            ("[Credential]\n\thelper = \"!f() { \\\n echo x; }\"\n[a]\n", "[Credential]\n[a]\n"),
            ("[a]\n# oauth-token = x\n\tsmtpPass = x\r\n\tb = c\n", "[a]\n\tb = c\n"),
            ("[http]\nproxy = u:p@h:1\nproxy = http://u:p@h\n", "[http]\nproxy = http://h\n"),
            ("[alias]\np = -c http.extraheader='Authorization: x' push\n", "[alias]\n"),
        ] {
            assert_eq!(cleaned(given), expected);
        }
        let plain =
            "# token\\\n[branch \"token\"]\n\tmerge = refs/heads/token\n[a]\nurl = git@h:r\n[";
        assert_eq!(cleaned(plain), plain);
    }
}
