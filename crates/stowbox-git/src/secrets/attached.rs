//! Finds the secrets in a file that the user attaches to a run, and ignores its ordinary data.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::names::{NameClass, classify_name, is_secret_word, lists};
use super::settings::{
    EnvFile, SHORTEST_HINTED, SHORTEST_PASSWORD, assignment, is_generated, is_key_store, is_token,
    keys, secret_parts, setting, visit_strings,
};
use super::{binary, encoded, rules, shape};

const SETTINGS_EXTENSIONS: &str =
    "cfg cnf conf config ini json properties tfvars toml xml yaml yml";
/// Extensions that say nothing about a file's content.
const PLAIN_EXTENSIONS: &str = "bin csv dat raw tsv txt";
const KEY_WORDS: &str = "credentials creds kdbx key keyfile keys keytab passwords secrets secring";
/// A larger file of random bytes is data, unless its name says otherwise.
const LONGEST_RAW_KEY: usize = 512;
/// What the first line holds when a file is written in base64.
const FIRST_LINE_BYTES: usize = 48;

struct FileName<'a> {
    whole: &'a str,
    stem: &'a str,
    /// Empty for a name such as `.netrc`.
    extension: String,
}

impl<'a> FileName<'a> {
    fn new(whole: &'a str) -> Self {
        let parts = whole.rsplit_once('.').filter(|(stem, _)| !stem.is_empty());
        let (stem, extension) = parts.unwrap_or((whole, ""));
        Self { whole, stem, extension: extension.to_lowercase() }
    }

    fn is_plain(&self) -> bool {
        self.extension.is_empty() || lists(PLAIN_EXTENSIONS, &self.extension)
    }

    /// True of `deploy.key` and `passwords.txt`, and not of `key.png` or `password.md`.
    fn says_secret(&self) -> bool {
        let telling = if self.is_plain() { self.stem } else { &self.extension };
        let last = shape::words(telling).last().unwrap_or_default().to_lowercase();
        is_secret_word(&last) || lists(KEY_WORDS, &last)
    }
}

/// Returns what looks secret in a file, each with a name for it. A binary key is written
/// `base64:…`.
pub fn secrets_in_file(file_name: &str, content: &[u8]) -> Vec<(String, String)> {
    let name = FileName::new(file_name);
    let in_utf16 = encoded::from_utf16(content).map(|text| in_text(&name, &text));
    if let Some(secrets) = in_utf16.filter(|secrets| !secrets.is_empty()) {
        return secrets;
    }
    let is_text = str::from_utf8(content).is_ok() && !content.contains(&0);
    if !is_text && is_binary_key(&name, content) {
        let first_line = content.get(..FIRST_LINE_BYTES).filter(|_| is_random(content));
        let written =
            |key| (file_name.to_owned(), format!("base64:{}", BASE64_STANDARD.encode(key)));
        return [content].into_iter().chain(first_line).map(written).collect();
    }
    if content.contains(&0) {
        Vec::new()
    } else {
        in_text(&name, &String::from_utf8_lossy(content))
    }
}

fn is_binary_key(name: &FileName, content: &[u8]) -> bool {
    // Keynote's `.key` is a zip file. Text in an old encoding has no control characters.
    let is_zip = content.starts_with(b"PK\x03\x04");
    let is_old_text = content.len() > LONGEST_RAW_KEY
        && !content.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    let is_raw = name.is_plain() && content.len() <= LONGEST_RAW_KEY && is_random(content);
    (SHORTEST_HINTED..=rules::REACH).contains(&content.len())
        && !(is_zip || is_old_text)
        && (is_raw
            || name.says_secret()
            || is_key_store(name.whole.as_bytes())
            || binary::find(content).iter().any(|(key, _)| key.start == 0))
}

/// Returns whether `bytes` repeat themselves about as seldom as random ones do.
fn is_random(bytes: &[u8]) -> bool {
    let expected = (0..bytes.len()).fold(0.0, |distinct: f64, _| distinct + 1.0 - distinct / 256.0);
    let distinct = (0..=u8::MAX).filter(|byte| bytes.contains(byte)).map(|_| 1.0).sum::<f64>();
    distinct >= 0.8 * expected
}

fn in_text(file: &FileName, text: &str) -> Vec<(String, String)> {
    let mut secrets: Vec<_> = keys(text).map(|(kind, key)| (kind.to_owned(), key)).collect();
    let is_one_value =
        !text.trim().contains(|c: char| c.is_whitespace() || c == '"') && setting(text).is_none();
    let is_env_file = EnvFile::at(file.whole.as_bytes()).is_some();
    let mut consider = |name: &str, value: &str| {
        // Other files hold data too: random ids, and labels such as `"password": "Passwort"`.
        let is_data = !(is_one_value || is_env_file)
            && (classify_name(name) == NameClass::Neutral
                || value.contains(' ')
                || (value.chars().all(char::is_alphabetic) && !is_generated(value)));
        let is_real = |part: &&str| !(shape::is_placeholder(part) || (is_data && *part == value));
        let parts = secret_parts(name, value).into_iter().filter(is_real);
        secrets.extend(parts.map(|part| (name.to_owned(), part.to_owned())));
    };
    let is_settings =
        file.extension.is_empty() || lists(SETTINGS_EXTENSIONS, &file.extension) || is_env_file;
    if let Ok(json @ Value::Object(_)) = serde_json::from_str(text) {
        visit_strings("", &json, &mut consider);
        return secrets;
    } else if is_one_value {
        consider(if file.extension == "txt" { file.stem } else { file.whole }, text.trim());
    } else if is_settings || file.says_secret() {
        text.lines().filter_map(setting).for_each(|(name, value)| consider(name, value));
    }
    if secrets.is_empty() && (is_settings || file.says_secret()) {
        let found = in_unknown_format(file, text, is_env_file);
        secrets.extend(found.into_iter().map(|value| (file.whole.to_owned(), value.to_owned())));
    }
    secrets
}

/// Returns the generated words that the file's name, or the word before, calls secret. Failing
/// that, a short file that is there only to hold secrets counts as a whole.
fn in_unknown_format<'a>(file: &FileName, text: &'a str, is_env_file: bool) -> Vec<&'a str> {
    let is_mark = |c: char| c.is_whitespace() || "\"'<>(){}[],;:=".contains(c);
    let words = || text.split(is_mark).filter(|word| !word.is_empty());
    let is_labelled = |label| file.says_secret() || classify_name(label) == NameClass::Secret;
    let generated: Vec<_> = ([""].into_iter().chain(words()).zip(words()))
        .filter(|(label, word)| is_token(word, SHORTEST_HINTED) && is_labelled(*label))
        .filter(|(_, word)| !shape::is_placeholder(word))
        .map(|(_, word)| word)
        .collect();
    let text = text.trim();
    // Settings that were read and passed hold no secret, and a table or an essay is data.
    let is_read = text.lines().any(|line| assignment(line).is_some());
    let is_whole = file.says_secret()
        && !(is_read || is_env_file || lists("csv tsv", &file.extension))
        && (SHORTEST_PASSWORD..=LONGEST_RAW_KEY).contains(&text.len())
        && text.lines().all(|line| line.split_whitespace().count() <= 4)
        && !(shape::is_common(text) || shape::is_placeholder(text));
    if generated.is_empty() && is_whole { vec![text] } else { generated }
}
