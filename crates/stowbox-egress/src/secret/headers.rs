//! Finds and swaps placeholders in request headers, also inside the base64 of Basic auth.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hyper::HeaderMap;
use hyper::header::{HOST, HeaderValue};
use memchr::memmem;

use crate::Masker;
use crate::mask::Replacement;

const BASIC: &[u8] = b"Basic ";

pub(crate) fn carries(headers: &HeaderMap, placeholder: &str) -> bool {
    let holds = |text: &[u8]| memmem::find(text, placeholder.as_bytes()).is_some();
    headers.values().any(|value| {
        holds(value.as_bytes()) || basic_auth(value).is_some_and(|(_, decoded)| holds(&decoded))
    })
}

/// Replaces `placeholder` with `value`, and returns the replacements that would undo that in an
/// echo. Returns `None` if the value is not valid in a header.
pub(crate) fn swap(
    headers: &mut HeaderMap,
    placeholder: &str,
    value: &str,
) -> Option<Vec<Replacement>> {
    let swapper = Masker::replacing(vec![(placeholder.into(), value.into())]).ok()?;
    let mut undo = vec![(value.into(), placeholder.into())];
    for (_, header) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
        let swapped = if let Cow::Owned(swapped) = swapper.mask_bytes(header.as_bytes()) {
            swapped
        } else if let Some((token, decoded)) = basic_auth(header)
            && let Cow::Owned(credentials) = swapper.mask_bytes(&decoded)
        {
            let real_token = BASE64_STANDARD.encode(credentials).into_bytes();
            undo.push((real_token.clone(), token.to_vec()));
            [BASIC, &real_token].concat()
        } else {
            continue;
        };
        *header = HeaderValue::from_bytes(&swapped).ok()?;
        header.set_sensitive(true);
    }
    Some(undo)
}

/// Returns the token of a Basic auth header, and the `user:password` that it encodes.
fn basic_auth(header: &HeaderValue) -> Option<(&[u8], Vec<u8>)> {
    let (scheme, token) = header.to_str().ok()?.split_at_checked(BASIC.len())?;
    if !scheme.as_bytes().eq_ignore_ascii_case(BASIC) {
        return None;
    }
    let token = token.trim();
    Some((token.as_bytes(), BASE64_STANDARD_NO_PAD.decode(token.trim_end_matches('=')).ok()?))
}
