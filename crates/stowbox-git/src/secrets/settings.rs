//! Picks the secrets out of variables and of files of settings, by name and by shape.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{SHORTEST_VALUE, rules, shape};

/// A shorter value would turn up in ordinary text.
const SHORTEST_PASSWORD: usize = 8;
/// The shortest random values that count: with a hint in the name, and with none.
const SHORTEST_HINTED: usize = 16;
const SHORTEST_UNNAMED: usize = 32;

const SECRET_WORDS: &str = "pass pat pw pwd";
const SECRET_ENDINGS: &str =
    "apikey credential credentials mnemonic passphrase passwd password secret token";
const SECRET_KEYS: &str = "access account admin api app auth client deploy encryption license \
    master private secret service session signing";
const HINTS: &str = "auth authorization bearer cookie key keys salt secrets sig signature tokens";
const PUBLIC_WORDS: &str = "anon cache idempotency pub public publishable site";
const PUBLIC_ENDINGS: &str = "address arn checksum commit digest dir endpoint file fingerprint \
    hash header host id ids name path sha uri url user username version";
const TEMPLATE_WORDS: &str = "default defaults dist example sample schema template tmpl tpl";
const SHARED_WORDS: &str = "ci demo dev development docker test testing tests";
const CREDENTIAL_FILES: &str = ".envrc .git-credentials .npmrc .pypirc credentials";
const SETTINGS_EXTENSIONS: &str = "cfg conf ini json properties tfvars toml yaml yml";

/// What a name says of its value.
#[derive(PartialEq)]
enum Naming {
    Secret,
    Hinted,
    Neutral,
    Public,
}

/// A kind of file that holds variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EnvFile {
    /// One that projects commit, such as `.env.test`. Only a generated value counts there.
    Shared,
    /// One such as `.env`.
    Private,
}

impl EnvFile {
    /// Returns the kind of the file at `path`. A template, such as `.env.example`, has none.
    pub(crate) fn at(path: &[u8]) -> Option<Self> {
        let path = String::from_utf8_lossy(path).to_lowercase();
        let name = path.rsplit('/').next()?;
        let is_env = [".env.", ".env-", ".env_"].iter().any(|start| name.starts_with(start))
            || name.ends_with(".env")
            || lists(CREDENTIAL_FILES, name);
        let has = |list| shape::words(name).any(|word| lists(list, word));
        let is_test_data = shape::words(&path)
            .any(|word| lists("example examples fixture fixtures spec test testdata tests", word));
        let kind = if has(SHARED_WORDS) || is_test_data { Self::Shared } else { Self::Private };
        (is_env && !has(TEMPLATE_WORDS)).then_some(kind)
    }

    /// Returns the name of each secret in such a file's text, and the secret as a part of `text`.
    pub(super) fn secrets(self, text: &str) -> impl Iterator<Item = (&str, &str)> {
        let is_real = move |part: &&str| {
            !shape::is_placeholder(part) && (self == Self::Private || is_generated(part))
        };
        text.lines().filter_map(assignment).flat_map(move |(name, value)| {
            let short = Some(value).filter(|value| is_short_password(name, value));
            let parts = secret_parts(name, value).into_iter().chain(short);
            parts.filter(is_real).map(move |part| (name, part))
        })
    }
}

/// Such a value counts where it is assigned, and is too short to be looked for elsewhere.
fn is_short_password(name: &str, value: &str) -> bool {
    (SHORTEST_VALUE..SHORTEST_PASSWORD).contains(&value.len())
        && naming(name) == Naming::Secret
        && !(shape::is_common(value) || shape::is_reference(value))
}

pub(super) fn is_generated(value: &str) -> bool {
    value.len() >= SHORTEST_HINTED && shape::is_random(value)
}

/// Tells whether `path` names a binary container for private keys.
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
    secrets.sort();
    secrets.dedup();
    secrets
}

/// Returns what looks secret in a file that the user hands to a run, each with a name for it.
pub fn secrets_in_file(file_name: &str, text: &str) -> Vec<(String, String)> {
    let mut secrets: Vec<_> = keys(text).map(|(kind, key)| (kind.to_owned(), key)).collect();
    let is_one_value = !text.trim().contains(|c: char| c.is_whitespace() || c == '"')
        && assignment(text).is_none();
    let is_env_file = EnvFile::at(file_name.as_bytes()).is_some();
    let mut consider = |name: &str, value: &str| {
        // Other files hold data too: random ids, and labels such as `"password": "Passwort"`.
        let is_data = !(is_one_value || is_env_file)
            && (naming(name) == Naming::Neutral
                || value.contains(' ')
                || (value.chars().all(char::is_alphabetic) && !is_generated(value)));
        let is_real = |part: &&str| !(shape::is_placeholder(part) || (is_data && *part == value));
        let parts = secret_parts(name, value).into_iter().filter(is_real);
        secrets.extend(parts.map(|part| (name.to_owned(), part.to_owned())));
    };
    let (stem, extension) = file_name.rsplit_once('.').unwrap_or((file_name, ""));
    let is_settings = stem.is_empty()
        || extension.is_empty()
        || lists(SETTINGS_EXTENSIONS, extension)
        || is_env_file;
    if let Ok(json @ Value::Object(_)) = serde_json::from_str(text) {
        visit_strings("", &json, &mut consider);
    } else if is_one_value {
        consider(if extension == "txt" { stem } else { file_name }, text.trim());
    } else if is_settings {
        text.lines().filter_map(assignment).for_each(|(name, value)| consider(name, value));
    }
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
fn keys(text: &str) -> impl Iterator<Item = (&'static str, String)> {
    rules::find(text.as_bytes()).into_iter().flat_map(move |(range, kind)| {
        let key = text.get(range).unwrap_or_default();
        let parts = match kind {
            rules::PRIVATE_KEY => rules::key_lines(key).collect(),
            _ => vec![key],
        };
        parts.into_iter().map(move |part| (kind, part.to_owned()))
    })
}

fn secret_parts<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    if value.len() < SHORTEST_PASSWORD {
        return Vec::new();
    }
    // Connection strings, queries and JSON hold settings of their own.
    let inner = value.split([';', '&', '?', ' ', ',', '{']).filter_map(assignment);
    let inner =
        inner.filter(|(name, value)| naming(name) != Naming::Neutral && is_secret(name, value));
    let mut parts: Vec<_> = inner.map(|(_, value)| value).collect();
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
    let end = address.split(['/', ' ']).next()?.rfind('@')?;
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
    let is_token = |shortest| {
        let token = value.strip_prefix("Bearer ").or(value.strip_prefix("Basic ")).unwrap_or(value);
        token.len() >= shortest
            && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.:~".contains(&byte))
            && shape::is_random(token)
            && shape::entropy(token) > 3.0
    };
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && (value.contains(['.', ':']) || !is_token(SHORTEST_UNNAMED));
    if value.len() < SHORTEST_PASSWORD || is_path || shape::is_reference(value) {
        return false;
    }
    match naming(name) {
        Naming::Secret => {
            !shape::is_common(value) && !name.to_lowercase().contains(&value.to_lowercase())
        }
        Naming::Hinted => is_token(SHORTEST_HINTED),
        Naming::Neutral => {
            [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit]
                .into_iter()
                .all(has)
                && is_token(SHORTEST_UNNAMED)
                && shape::entropy(value) > 4.2
        }
        Naming::Public => false,
    }
}

fn naming(name: &str) -> Naming {
    let words = shape::words(name).filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    let words: Vec<_> = words.map(str::to_ascii_lowercase).collect();
    let is_secret = |word: &str| {
        lists(SECRET_WORDS, word) || SECRET_ENDINGS.split(' ').any(|end| word.ends_with(end))
    };
    match &words[..] {
        [.., last] if lists(PUBLIC_ENDINGS, last) => Naming::Public,
        [.., last] if is_secret(last) && !words.iter().any(|it| it == "public") => Naming::Secret,
        _ if words.iter().any(|word| lists(PUBLIC_WORDS, word)) => Naming::Public,
        [.., kind, last] if last == "key" && lists(SECRET_KEYS, kind) => Naming::Secret,
        _ if words.iter().any(|word| is_secret(word) || lists(HINTS, word)) => Naming::Hinted,
        _ => Naming::Neutral,
    }
}

/// Reads `NAME=VALUE` or `NAME: VALUE`, also where it is exported, quoted or commented out.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().trim_start_matches(['#', '-', ' ']);
    let line = line.strip_prefix("export ").unwrap_or(line);
    if line.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphabetic)) {
        return Some(("URL", line));
    }
    let splits = ["=", ": ", "\":"].into_iter().filter_map(|mark| line.split_once(mark));
    let (name, value) = splits.min_by_key(|(name, _)| name.len())?;
    let (name, value) = (name.trim().trim_matches(['"', '\'']), value.trim());
    let value = match value.chars().next()? {
        quote @ ('"' | '\'') => value[1..].split(quote).next()?,
        '=' => return None,
        _ => Some(value.split(" #").next()?.trim()).filter(|value| !value.contains(' '))?,
    };
    // In `.npmrc`, a registry's address stands before the name.
    (!name.contains(' ')).then_some((name.rsplit(':').next()?, value))
}

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
