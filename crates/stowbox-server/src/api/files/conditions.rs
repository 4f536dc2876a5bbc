//! Conditional and range requests (RFC 9110).

use std::ops::Range;

use axum::http::header::{IF_MATCH, IF_NONE_MATCH, IF_RANGE, RANGE};
use axum::http::{HeaderMap, HeaderName};
use stowbox_engine::workspaces::Condition;

/// The bytes of a file that a request asks for.
#[derive(Debug, PartialEq)]
pub(super) enum RequestedRange {
    Whole,
    Part(Range<u64>),
    PastTheEnd,
}

pub(super) fn condition(headers: &HeaderMap) -> Condition {
    // A compressing proxy makes an ETag weak, and a weak match is enough for `If-None-Match`.
    let strong = |tag: String| tag.trim_start_matches("W/").to_owned();
    Condition {
        one_of: headers.contains_key(IF_MATCH).then(|| tags(headers, IF_MATCH)),
        none_of: tags(headers, IF_NONE_MATCH).into_iter().map(strong).collect(),
    }
}

/// Returns a header's ETags, restoring the quotes that a shell often strips.
fn tags(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let lists = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    let quoted = |tag: &str| match tag == "*" || tag.ends_with('"') {
        true => tag.to_owned(),
        false => format!("\"{tag}\""),
    };
    lists.flat_map(|list| list.split(',')).map(str::trim).map(quoted).collect()
}

pub(super) fn requested_range(headers: &HeaderMap, size: u64, etag: &str) -> RequestedRange {
    let is_unchanged = tags(headers, IF_RANGE).iter().all(|tag| tag == etag);
    let range = headers.get(RANGE).filter(|_| is_unchanged).and_then(|value| value.to_str().ok());
    range.and_then(|range| read_range(range, size)).unwrap_or(RequestedRange::Whole)
}

/// Returns `None` for several ranges or a malformed one, which a server may ignore.
fn read_range(header: &str, size: u64) -> Option<RequestedRange> {
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let range = match header.to_ascii_lowercase().strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", length) => size.saturating_sub(number(length)?)..size,
        (first, "") => number(first)?..size,
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then_some(first..last.saturating_add(1).min(size))?
        }
    };
    Some(if range.is_empty() { RequestedRange::PastTheEnd } else { RequestedRange::Part(range) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file_and_a_malformed_one_is_ignored() {
        let huge = "99999999999999999999999";
        let parts = [
            ("0-0", 0..1),
            ("3-", 3..10),
            ("-4", 6..10),
            ("-40", 0..10),
            (&format!("9-{huge}"), 9..10),
        ];
        for (range, part) in parts {
            assert_eq!(
                read_range(&format!("bytes={range}"), 10),
                Some(RequestedRange::Part(part)),
                "{range}"
            );
        }
        for range in ["10-", "10-20", "-0", &format!("{huge}-")] {
            assert_eq!(
                read_range(&format!("bytes={range}"), 10),
                Some(RequestedRange::PastTheEnd),
                "{range}"
            );
        }
        for header in ["bytes=", "bytes=-", "bytes=5-4", "bytes=0-1,3-4", "bytes=+1-2", "lines=1-2"]
        {
            assert_eq!(read_range(header, 10), None, "{header}");
        }
    }
}
