//! Picks the secrets out of variables and of files of settings, by name and by shape.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::names::{NameClass, classify_name, lists};
use super::{binary, rules, shape};

/// Shorter values would turn up in any file by chance.
pub(super) const SHORTEST_VALUE: usize = 4;
/// A shorter value would turn up in ordinary text.
pub(super) const SHORTEST_PASSWORD: usize = 8;
/// The shortest random values that count: with a hint in the name, and with none.
pub(super) const SHORTEST_HINTED: usize = 16;
const SHORTEST_UNNAMED: usize = 32;

const TEMPLATE_WORDS: &str = "default defaults dist example sample schema template tmpl tpl";
const SHARED_WORDS: &str = "ci demo test testing tests";
const DEVELOPMENT_WORDS: &str = "dev development docker";
const CREDENTIAL_FILES: &str = ".authinfo .boto .dev.vars .envrc .flaskenv .git-credentials .my.cnf \
    .netrc .npmrc .pg_service.conf .pgpass .pypirc .s3cfg .secrets .terraformrc .yarnrc.yml _netrc \
    credentials pgpass.conf";

/// A kind of file that holds variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EnvFile {
    /// A file that projects commit, such as `.env.test`. Only a generated value counts there.
    Shared,
    /// A file such as `.env.development`. A value that says it is for development does not count.
    Development,
    /// A file such as `.env`.
    Private,
}

impl EnvFile {
    /// Returns the kind of the file at `path`. A template, such as `.env.example`, has none.
    pub(crate) fn at(path: &[u8]) -> Option<Self> {
        let path = String::from_utf8_lossy(path).to_lowercase();
        let name = path.rsplit('/').next()?;
        let is_env =
            [".env.", ".env-", ".env_", ".dev.vars."].iter().any(|start| name.starts_with(start))
                || name.ends_with(".env")
                || lists(CREDENTIAL_FILES, name);
        let has = |list| shape::words(name).any(|word| lists(list, word));
        let is_test_data = shape::words(&path)
            .any(|word| lists("example examples fixture fixtures spec test testdata tests", word));
        // `.env.development.local` is one person's, and `.dev.vars` is Wrangler's `.env`.
        let is_for = |words| has(words) && !has("local vars");
        let kind = if is_for(SHARED_WORDS) || is_test_data {
            Self::Shared
        } else if is_for(DEVELOPMENT_WORDS) {
            Self::Development
        } else {
            Self::Private
        };
        (is_env && !has(TEMPLATE_WORDS)).then_some(kind)
    }

    /// Returns the name of each secret in such a file's text, and the text to search other files for.
    pub(crate) fn searchable_secrets(self, text: &str) -> Vec<(String, String)> {
        let searchable = |(name, value): (&str, &str)| match is_short_password(name, value) {
            true => (name.to_owned(), format!("{name}={value}")),
            false => (name.to_owned(), value.to_owned()),
        };
        self.secrets(text).map(searchable).collect()
    }

    /// Returns the name of each secret in such a file's text, and the secret as a part of `text`.
    pub(super) fn secrets(self, text: &str) -> impl Iterator<Item = (&str, &str)> {
        let is_real = move |part: &&str| {
            let is_throwaway = match self {
                Self::Shared => true,
                Self::Development => shape::words(&part.to_lowercase()).any(|word| {
                    [SHARED_WORDS, DEVELOPMENT_WORDS, "local"].iter().any(|it| lists(it, word))
                }),
                Self::Private => false,
            };
            !shape::is_placeholder(part) && (!is_throwaway || is_generated(part))
        };
        text.lines().filter_map(setting).flat_map(move |(name, value)| {
            let short = Some(value).filter(|value| is_short_password(name, value));
            let parts = secret_parts(name, value).into_iter().chain(short);
            parts.filter(is_real).map(move |part| (name, part))
        })
    }
}

/// A short password counts where it is assigned, but is too short to search for elsewhere.
fn is_short_password(name: &str, value: &str) -> bool {
    (SHORTEST_VALUE..SHORTEST_PASSWORD).contains(&value.len())
        && classify_name(name) == NameClass::Secret
        && !(shape::is_common(value) || shape::is_reference(value))
}

pub(super) fn is_generated(value: &str) -> bool {
    value.len() >= SHORTEST_HINTED && shape::is_random(value)
}

/// Returns whether `path` names a binary container for private keys.
pub(crate) fn is_key_store(path: &[u8]) -> bool {
    let path = String::from_utf8_lossy(path).to_lowercase();
    let name = path.rsplit('/').next().and_then(|name| name.rsplit_once('.'));
    // Android's debug key is the same everywhere, and a trust store has only certificates.
    name.is_some_and(|(stem, extension)| {
        lists("jks keystore p12 pfx", extension)
            && !["cacerts", "debug", "trust"].iter().any(|word| stem.contains(word))
    })
}

/// Returns what looks secret in a variable: its value, or a part such as the password in a URL.
pub fn secrets_in_variable(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let mut secrets: Vec<String> = keys(value).map(|(_, key)| key).collect();
    for part in secret_parts(name, value) {
        secrets.push(part.to_owned());
        secrets.extend(percent_decode_str(part).decode_utf8().map(String::from));
    }
    if is_short_password(name, value) {
        secrets.push(format!("{name}={value}"));
    }
    secrets.sort();
    secrets.dedup();
    secrets
}

/// Calls `visit` with each string in `json`, and the key under which it stands.
pub(crate) fn visit_strings(key: &str, json: &Value, visit: &mut impl FnMut(&str, &str)) {
    match json {
        Value::String(text) => visit(key, text),
        Value::Array(items) => items.iter().for_each(|item| visit_strings(key, item, visit)),
        Value::Object(map) => map.iter().for_each(|(key, item)| visit_strings(key, item, visit)),
        _ => {}
    }
}

/// Returns the keys that the rules find. Each line of a private key stands for itself.
pub(super) fn keys(text: &str) -> impl Iterator<Item = (&'static str, String)> {
    find_keys(text.as_bytes()).flat_map(move |(range, kind)| {
        let key = text.get(range).unwrap_or_default();
        let parts = match kind {
            rules::PRIVATE_KEY => rules::key_lines(key).collect(),
            _ => vec![key],
        };
        parts.into_iter().map(move |part| (kind, part.to_owned()))
    })
}

pub(super) fn secret_parts<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    if value.len() < SHORTEST_PASSWORD {
        return Vec::new();
    }
    // Connection strings, queries and JSON hold settings of their own.
    let inner = value.split([';', '&', '?', ' ', ',', '{']).filter_map(assignment);
    let inner = inner.filter(|(name, value)| {
        classify_name(name) != NameClass::Neutral && is_secret(name, value)
    });
    let mut parts: Vec<_> = inner.map(|(_, value)| value).collect();
    // An HTTP header's scheme says what follows, whatever the variable is called.
    let words = || value.split([' ', ',', ';', '"', '\'', '=']);
    let is_scheme = |word: &str| lists("basic bearer token", &word.to_ascii_lowercase());
    let tokens = words().zip(words().skip(1));
    let tokens =
        tokens.filter(|(scheme, token)| is_scheme(scheme) && is_token(token, SHORTEST_HINTED));
    parts.extend(tokens.map(|(_, token)| token));
    if value.contains("://") {
        parts.extend(value.split("://").skip(1).filter_map(login_secret));
        // Whoever knows a webhook's path can post to it.
        let is_hook = name.to_lowercase().contains("hook");
        parts.extend(value.rsplit('/').next().filter(|last| is_hook && is_secret("key", last)));
    } else if is_secret(name, value) {
        parts.push(value);
    }
    parts
}

/// Returns the secret in `USER:PASSWORD@HOST…` or `TOKEN@HOST…`.
fn login_secret(address: &str) -> Option<&str> {
    let address = address.split(' ').next()?;
    let authority = address.split('/').next()?;
    // What follows a colon and is no port starts a password, in which people leave `/` unescaped.
    let has_password = authority.split_once(':').is_some_and(|(user, rest)| {
        user.is_empty() || !(user.starts_with('[') || rest.bytes().all(|it| it.is_ascii_digit()))
    });
    let end = authority.rfind('@').or_else(|| address.rfind('@').filter(|_| has_password))?;
    let (user, password) = address[..end].split_once(':').unwrap_or((&address[..end], ""));
    if is_secret("auth", user) {
        return Some(user);
    }
    let is_chosen = password != user && !shape::is_common(password);
    // A short password is recognised only between its delimiters.
    let secret =
        if password.len() < SHORTEST_PASSWORD { &address[user.len()..=end] } else { password };
    (is_chosen && !shape::is_reference(password)).then_some(secret)
}

fn is_secret(name: &str, value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains(['.', ':']) || !is_token(value, SHORTEST_UNNAMED));
    if value.len() < SHORTEST_PASSWORD || is_path || shape::is_reference(value) {
        return false;
    }
    match classify_name(name) {
        NameClass::Secret => {
            !shape::is_common(value) && !name.to_lowercase().contains(&value.to_lowercase())
        }
        NameClass::Mentioned => {
            let is_mixed = (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase))
                || value.contains(['!', '#', '$', '%', '&', '*', '?', '^']);
            let is_chosen = is_mixed && has(u8::is_ascii_digit) && !value.contains(' ');
            is_token(value, SHORTEST_HINTED) || (is_chosen && !shape::is_common(value))
        }
        NameClass::Hinted => is_token(value, SHORTEST_HINTED),
        NameClass::Neutral => {
            [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit]
                .into_iter()
                .all(has)
                && is_token(value, SHORTEST_UNNAMED)
                && shape::entropy(value) > 4.2
        }
        NameClass::Public => false,
    }
}

pub(super) fn is_token(value: &str, shortest: usize) -> bool {
    value.len() >= shortest
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.:~".contains(&byte))
        && shape::is_random(value)
        && shape::entropy(value) > 3.0
}

/// Reads a line of a file of settings, or the password in one of `.netrc` or `.pgpass`.
pub(super) fn setting(line: &str) -> Option<(&str, &str)> {
    let words = || line.split_whitespace();
    let in_netrc = || {
        words().next().filter(|first| lists("account default login machine password", first))?;
        let password = words().skip_while(|word| *word != "password").nth(1)?;
        (!password.starts_with(['=', ':'])).then(|| password.trim_matches('"'))
    };
    let in_pgpass = || {
        let mut fields = line.trim().splitn(5, ':');
        let (host, port) = (fields.next()?, fields.next()?);
        let is_login = !host.contains([' ', '=']) && (port == "*" || port.parse::<u16>().is_ok());
        fields.nth(2).filter(|_| is_login)
    };
    let password = in_netrc().or_else(in_pgpass);
    password.map(|password| ("password", password)).or_else(|| assignment(line))
}

/// Reads `NAME=VALUE` or `NAME: VALUE`, also where it is exported, quoted or commented out.
pub(super) fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().trim_start_matches(['#', '-', ' ']);
    let line = line.strip_prefix("export ").unwrap_or(line);
    if line.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphabetic)) {
        return Some(("URL", line));
    }
    let splits = ["=", ": ", "\":"].into_iter().filter_map(|mark| line.split_once(mark));
    let (name, value) = splits.min_by_key(|(name, _)| name.len())?;
    let is_variable = line[name.len()..].starts_with('=')
        && !name.contains(|c: char| c.is_lowercase() || c == ' ');
    let (name, value) = (name.trim().trim_matches(['"', '\'']), value.trim());
    let value = match value.chars().next()? {
        quote @ ('"' | '\'') => value[1..].split(quote).next()?,
        '=' => return None,
        // Only a variable's value has blanks without quotes. Anything else is prose or code.
        _ => {
            Some(value.split(" #").next()?.trim()).filter(|it| is_variable || !it.contains(' '))?
        }
    };
    // In `.npmrc`, a registry's address stands before the name.
    (!name.contains(' ')).then_some((name.rsplit(':').next()?, value))
}

/// Returns where each key of a known kind is in `text`, and that kind.
pub(super) fn find_keys(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &'static str)> + use<> {
    rules::find(text).into_iter().chain(binary::find(text))
}
