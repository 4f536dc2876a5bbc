//! Classifies a failed setup command by the end of its output, and describes it for the user.

use std::time::Duration;

use stowbox_model::error::{Error, ErrorKind};

/// The pauses between the tries of one command.
pub(crate) const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

const SHOWN_LINES: usize = 20;
const EXIT_NOT_FOUND: i32 = 127;

const NETWORK_ERRORS: &[&str] = &[
    "bad gateway",
    "connection refused",
    "connection reset",
    "connection timed out",
    "could not resolve host",
    "eai_again",
    "econnrefused",
    "econnreset",
    "enetunreach",
    "esockettimedout",
    "etimedout",
    "gateway time",
    "internal server error",
    "operation timed out",
    "read timed out",
    "remote end closed connection",
    "service unavailable",
    "socket hang up",
    "socket_timeout",
    "temporary failure in name resolution",
    "timeout was reached",
    "too many requests",
];
/// What npm, pnpm, Yarn, pip, uv, cargo, curl and git put before an HTTP status.
const STATUS_PREFIXES: &[&str] = &[
    "code e",
    "fetch_",
    "response code: ",
    "request failed \\\"",
    "too many ",
    "http error ",
    "server error (",
    ", got ",
    "returned error: ",
];

pub(crate) struct Failure {
    pub(crate) exit_code: i32,
    /// The end of its output.
    pub(crate) tail: String,
}

impl Failure {
    pub(crate) fn is_transient(&self) -> bool {
        let output = self.tail.to_lowercase();
        // A warning reports an error that the tool recovered from, or else an error line follows.
        let is_warning = |line: &&str| line.trim_start_matches("npm").trim().starts_with("warn");
        output.lines().filter(|line| !is_warning(line)).any(reports_transient_error)
    }

    /// Describes the failure of `command`, which was run `tries` times.
    pub(crate) fn into_error(self, command: &str, tries: usize) -> Error {
        let again = if tries > 1 { format!(" after {tries} tries") } else { String::new() };
        let (code, lines) = (self.exit_code, self.last_lines());
        let message = format!("setup failed{again}: `{command}` exited with {code}{lines}");
        let error = Error::new(ErrorKind::temporary_if(self.is_transient()), message);
        match self.exit_code {
            EXIT_NOT_FOUND => error.with_hint(HOW_TO_GET_A_TOOL),
            _ if self.is_transient() => error.with_hint("Check the registry, then run this again."),
            _ => error,
        }
    }

    /// Describes the failure of a check for `tool`, which `command` needs.
    pub(crate) fn into_missing(self, tool: &str, command: &str) -> Error {
        let lines = self.last_lines();
        let message =
            format!("setup needs {tool} for `{command}`, and the sandbox lacks it{lines}");
        Error::new(ErrorKind::Failed, message).with_hint(HOW_TO_GET_A_TOOL)
    }

    fn last_lines(&self) -> String {
        let lines: Vec<_> = self.tail.lines().filter(|line| !line.trim().is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
        last.iter().flat_map(|line| ["\n  ", line]).collect()
    }
}

const HOW_TO_GET_A_TOOL: &str = "A sandbox has the programs in the host's /usr. Install it there, \
    bring it in from your home with `home_tools`, or use an --image that has it.";

fn reports_transient_error(line: &str) -> bool {
    let starts_with_status = |text: &str| {
        let digits = text.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        matches!(digits.parse(), Ok(408 | 429 | 500 | 502..=599))
    };
    NETWORK_ERRORS.iter().any(|fault| line.contains(fault))
        || STATUS_PREFIXES.iter().any(|prefix| line.split(prefix).skip(1).any(starts_with_status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_networks_and_the_servers_faults_are_transient() {
        for (output, is_transient) in [
            ("npm error code E503", true),
            ("npm error code ECONNRESET", true),
            (" ERR_PNPM_FETCH_429  GET https://registry.test/a", true),
            ("YN0035:   Response Code: 522 (unknown)", true),
            ("Could not fetch URL x: (ResponseError('too many 503 error responses'))", true),
            ("failed to get successful HTTP response from `x` (127.0.0.1), got 502", true),
            ("curl: (22) The requested URL returned error: 500", true),
            ("npm error code E404", false),
            ("npm error code E401\nadded 503 packages", false),
            ("npm warn retrying after ECONNRESET\nnpm error code EINTEGRITY", false),
            ("expected 3 items, got 5000", false),
            ("", false),
        ] {
            let failure = Failure { exit_code: 1, tail: output.into() };
            assert_eq!(failure.is_transient(), is_transient, "{output}");
        }
    }
}
