//! Classifies a variable by its name, as holding a secret or not.

use super::shape;

const SECRET_WORDS: &str = "pass pat pw pwd";
const SECRET_ENDINGS: &str =
    "apikey credential credentials mnemonic passphrase passwd password secret token";
const SECRET_KEYS: &str = "access account admin api app auth client deploy encryption license \
    master private secret service session signing";
/// Suffixes that say which instance a variable is, and not what it holds.
const QUALIFIERS: &str = "b backup base ci current dev development live local new next old plain \
    prd previous primary prod production qa raw readonly replica ro rw secondary stage staging \
    test uat v value";
const HINTS: &str = "auth authorization bearer cookie key keys salt secrets sig signature tokens";
const PUBLIC_WORDS: &str = "anon pub public publishable";
/// A key directly after one of these is no secret.
const PUBLIC_KEYS: &str = "cache idempotency site";
const PUBLIC_ENDINGS: &str = "address algorithm arn checksum class commit digest dir encoder \
    endpoint file fingerprint hash hasher host id ids name path pattern policy regex sha uri url \
    user username version";

/// What a name says of its value.
#[derive(PartialEq)]
pub(super) enum NameClass {
    Secret,
    /// A secret is named, but the value may be a setting for it, as in `PASSWORD_RESET`.
    Mentioned,
    Hinted,
    Neutral,
    Public,
}

pub(super) fn classify_name(name: &str) -> NameClass {
    let words = shape::words(name).filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    let mut words: Vec<_> = words.map(str::to_ascii_lowercase).collect();
    while words.last().is_some_and(|last| lists(QUALIFIERS, last)) {
        words.pop();
    }
    let has = |list| words.iter().any(|word| lists(list, word));
    let has_key = |kinds| words.windows(2).any(|pair| lists(kinds, &pair[0]) && pair[1] == "key");
    match &words[..] {
        [.., last] if lists(PUBLIC_ENDINGS, last) => NameClass::Public,
        [.., last] if is_secret_word(last) && !has("public") => NameClass::Secret,
        _ if has(PUBLIC_WORDS) => NameClass::Public,
        [.., kind, last] if last == "key" && lists(SECRET_KEYS, kind) => NameClass::Secret,
        _ if words.iter().any(|word| is_secret_word(word)) || has_key(SECRET_KEYS) => {
            NameClass::Mentioned
        }
        _ if has(HINTS) && !has_key(PUBLIC_KEYS) => NameClass::Hinted,
        _ if has(PUBLIC_KEYS) => NameClass::Public,
        _ => NameClass::Neutral,
    }
}

pub(super) fn is_secret_word(word: &str) -> bool {
    lists(SECRET_WORDS, word) || SECRET_ENDINGS.split(' ').any(|end| word.ends_with(end))
}

pub(super) fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
