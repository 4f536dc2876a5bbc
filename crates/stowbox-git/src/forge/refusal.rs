//! Reads a forge's refusal: what it says, and how long it asks us to wait.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::text;

const MAX_MESSAGE_CHARS: usize = 400;
/// What GitHub asks for when a rate limit names no time.
const DEFAULT_RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns the refusal's message on one line, without `token`.
pub(super) fn message(status: StatusCode, answer: &[u8], token: &str) -> String {
    let message = text::one_line(&error_message(status, answer).replace(token, "***"));
    text::truncate(&message, MAX_MESSAGE_CHARS)
}

/// Returns how long to wait, if the refusal names a time or is a rate limit, for which GitHub also
/// uses 403.
pub(super) fn wait(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    let is_spent = header(headers, "x-ratelimit-remaining") == Some("0");
    let retry_after = header(headers, "retry-after").filter(|_| !status.is_redirection());
    let is_limit = retry_after.is_some()
        || status == StatusCode::TOO_MANY_REQUESTS
        || (status == StatusCode::FORBIDDEN && (is_spent || message.contains("rate limit")));
    let until = |second: i64| {
        u64::try_from(second.saturating_sub(Timestamp::now().as_second())).unwrap_or(0)
    };
    let asked = retry_after.and_then(|text| {
        let date = || DateTimeParser::new().parse_timestamp(text).ok();
        text.parse().ok().or_else(|| Some(until(date()?.as_second())))
    });
    let reset = header(headers, "x-ratelimit-reset").filter(|_| is_spent);
    let seconds = asked.or_else(|| reset?.parse().ok().map(until));
    is_limit.then(|| seconds.map_or(DEFAULT_RATE_LIMIT_WAIT, Duration::from_secs))
}

/// Extracts the message of an error response, which forges spread over strings, lists and objects.
fn error_message(status: StatusCode, answer: &[u8]) -> String {
    fn words(value: &Value) -> Vec<String> {
        match value {
            Value::Null => Vec::new(),
            Value::String(text) => vec![text.clone()],
            Value::Array(items) => items.iter().flat_map(words).collect(),
            other => other.get("message").map_or_else(|| vec![other.to_string()], words),
        }
    }
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let found = ["message", "errors", "error", "error_description"].map(|key| words(&answer[key]));
    match found.concat().join(": ") {
        nothing if nothing.is_empty() => status.canonical_reason().unwrap_or("no reason").into(),
        error_message => error_message,
    }
}
