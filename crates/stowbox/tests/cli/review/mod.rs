//! Reviewing from the terminal: `diff`, `checkout`, `--continue URL` and `--read-only`.

mod checkout;
mod diff;
mod pull_request;
mod read_only;
