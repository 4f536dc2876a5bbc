//! Recognises private keys that are not PEM text: binary ones, and any in base64.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};

use super::rules::{self, PRIVATE_KEY, REACH};

const GIT_CRYPT_KEY: &str = "git-crypt-key";
/// The magic number and format version of a git-crypt key file.
const GIT_CRYPT_START: &[u8] = b"\0GITCRYPTKEY\0\0\0\x02";
/// The size of a git-crypt key file with one unnamed key.
const GIT_CRYPT_BYTES: usize = 148;

/// `-----BEGIN ` in base64, from each of the three places at which a group can start.
const PEM_STARTS: [&str; 3] = ["LS0tLS1CRUdJ", "LS0tLUJFR0lO", "LS0tQkVHSU4g"];
/// How git-crypt's keys and the DER keys of the usual sizes start in base64.
const BINARY_STARTS: [&str; 8] =
    ["AEdJVENSWVBU", "MII", "MIG", "MIH", "MC4C", "MEcC", "MHcC", "MHQC"];
/// The number of base64 digits needed to recognise a binary key.
const HEAD: usize = 48;

static STARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(PEM_STARTS.iter().chain(&BINARY_STARTS)).expect("the starts are few and short")
});

/// Returns where each such key in `text` is, and its kind. A DER key counts only as a whole file,
/// since programs have ones for their self-tests inside.
pub(super) fn find(text: &[u8]) -> Vec<(Range<usize>, &'static str)> {
    let git_crypt = memchr::memmem::find_iter(text, GIT_CRYPT_START);
    let binary = [0].into_iter().chain(git_crypt.filter(|start| *start > 0)).filter_map(|start| {
        let (length, kind) = binary_key(&text[start..])?;
        (start + length <= text.len()).then_some((start..start + length, kind))
    });
    let mut found: Vec<_> = binary.collect();
    if text.len() < HEAD {
        return found;
    }
    let mut done = 0;
    for hit in STARTS.find_iter(text) {
        let start = hit.start();
        if start < done {
            continue;
        }
        let rest = &text[start..text.len().min(start + REACH)];
        let key = if hit.pattern().as_usize() < PEM_STARTS.len() {
            // A bundle of certificates has many starts, and is not decoded again for each.
            done = start + digits(rest).last().unwrap_or(0).min(REACH / 2);
            pem_length(rest).map(|length| (length, PRIVATE_KEY))
        } else {
            let is_within = start > 0 && rules::is_base64(char::from(text[start - 1]));
            if is_within { None } else { binary_key(&decode(rest, HEAD)) }
        };
        let Some((length, kind)) = key else { continue };
        if let Some(last) = digits(rest).nth((length * 4).div_ceil(3) - 1) {
            done = start + last + 1;
            found.push((start..done, kind));
        }
    }
    found
}

/// Returns the length and the kind of the key that starts with `head`.
fn binary_key(head: &[u8]) -> Option<(usize, &'static str)> {
    if head.starts_with(GIT_CRYPT_START) {
        return Some((GIT_CRYPT_BYTES, GIT_CRYPT_KEY));
    }
    let (length, fields) = match head {
        [0x30, length @ 0x20..=0x7f, fields @ ..] => (2 + usize::from(*length), fields),
        [0x30, 0x81, length, fields @ ..] => (3 + usize::from(*length), fields),
        [0x30, 0x82, high, low, fields @ ..] => {
            (4 + usize::from(u16::from_be_bytes([*high, *low])), fields)
        }
        _ => return None,
    };
    // A version comes first. Then PKCS #8 has an algorithm, PKCS #1 a modulus, and SEC 1 the key.
    let is_key = matches!(
        fields,
        [2, 1, 0 | 1, 0x30, _, 6, ..]
            | [2, 1, 0 | 1, 0x30, 0x82, _, _, 6, ..]
            | [2, 1, 0, 2, 0x41 | 0x81 | 0x82, ..]
            | [2, 1, 1, 4, 28 | 32 | 48 | 66, ..]
    );
    (is_key && length <= REACH).then_some((length, PRIVATE_KEY))
}

/// Returns the decoded length of `encoded` up to the end of its last private key.
fn pem_length(encoded: &[u8]) -> Option<usize> {
    const SKIPPED: &[u8] = b"--";
    let keys = rules::find(&[SKIPPED, &decode(encoded, REACH)].concat());
    let ends = keys.into_iter().filter(|(_, kind)| *kind == PRIVATE_KEY).map(|(key, _)| key.end);
    ends.max().map(|end| end - SKIPPED.len())
}

/// Decodes the whole groups among the first `most` digits.
fn decode(encoded: &[u8], most: usize) -> Vec<u8> {
    let digits: Vec<_> = digits(encoded).take(most).map(|position| encoded[position]).collect();
    BASE64_STANDARD_NO_PAD.decode(&digits[..digits.len() / 4 * 4]).unwrap_or_default()
}

/// Returns the positions of the base64 digits with which `text` starts, on however many lines.
fn digits(text: &[u8]) -> impl Iterator<Item = usize> {
    let marks = (0..text.len()).filter(|position| !text[*position].is_ascii_whitespace());
    marks.take_while(|position| rules::is_base64(char::from(text[*position])))
}
