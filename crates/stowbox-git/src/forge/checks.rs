//! What a forge says of the CI that failed on a commit.

use super::text;

/// The most checks that are described.
pub(super) const MAX_CHECKS: usize = 20;
const MAX_NAME_CHARS: usize = 200;
const MAX_REPORT_CHARS: usize = 4_000;

/// A CI job or status that failed. The code under test may have written any of its text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedCheck {
    /// One line.
    pub name: String,
    /// Its summary, annotations and web page, cut to 4,000 characters.
    pub report: String,
}

impl FailedCheck {
    pub(super) fn new(name: &str, report: impl IntoIterator<Item = Option<String>>) -> Self {
        let parts = report.into_iter().flatten().filter(|part| !part.trim().is_empty());
        Self {
            name: text::truncate(&text::one_line(name), MAX_NAME_CHARS),
            report: text::truncate(&Vec::from_iter(parts).join("\n"), MAX_REPORT_CHARS),
        }
    }
}
