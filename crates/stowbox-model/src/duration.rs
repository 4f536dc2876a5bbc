//! Durations as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

use super::error::{Error, Result};

const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);

/// Reads `90s`, `1h30m`, `3d` and the like. A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.parse::<Span>())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .ok(),
    };
    duration.filter(|duration| *duration <= LONGEST).ok_or_else(|| {
        Error::invalid(format_args!(
            "{text:?} is not a duration such as 90s, 20m, 1h30m or 3d (at most 3650d)"
        ))
    })
}

/// For `#[serde(with)]`: reads a duration as people write it, or as a number of seconds.
pub mod optional {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use serde_json::Value;

    /// Writes it as a number of seconds, in text.
    pub fn serialize<S: Serializer>(value: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        value.map(|duration| duration.as_secs_f64().to_string()).serialize(to)
    }

    /// Reads either form.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        let text = match Value::deserialize(from)? {
            Value::Null => return Ok(None),
            Value::String(text) => text,
            other => other.to_string(),
        };
        super::parse_duration(&text).map(Some).map_err(D::Error::custom)
    }
}

/// Returns the instant that lies `duration` after `start`.
pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Returns the time left until `instant`, or zero.
pub fn until(instant: Timestamp) -> Duration {
    instant.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read_and_others_refused() {
        let spellings = [
            ("90", 90_000),
            ("0.5", 500),
            ("500ms", 500),
            ("1h30m", 5_400_000),
            (" 3d ", 259_200_000),
        ];
        for (text, milliseconds) in spellings {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "soon", "-5", "-5m", "5m ago", "inf", "NaN", "1mo", "99999d", "1e300"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
