//! The options that limit a sandbox.

use std::time::Duration;

use clap::Args;
use stowbox_engine::limits::Size;
use stowbox_engine::{RunOptions, parse_duration};

const HEADING: &str = "Limits";

#[derive(Args)]
pub(crate) struct LimitOptions {
    /// The most memory, with /dev/shm, such as 4G [default: half of the machine's]
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    memory: Option<Size>,
    /// How many processors to use, such as 2 or 0.5 [default: a fair share of all]
    #[arg(long, value_name = "N", value_parser = parse_number, help_heading = HEADING)]
    cpus: Option<f64>,
    /// The most processes and threads at once [default: 4096]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pids: Option<u64>,
    /// The most room for the files that the run makes or changes [default: 20G]
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    disk: Option<Size>,
    /// End the sandbox when nothing has run in it for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = HEADING)]
    idle_timeout: Option<Duration>,
    /// How much output the log keeps [default: 64M]
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    max_log: Option<Size>,
}

impl LimitOptions {
    pub(crate) fn into_options(self) -> RunOptions {
        let Self { memory, cpus, pids, disk, idle_timeout, max_log } = self;
        RunOptions { memory, cpus, pids, disk, idle_timeout, max_log, ..RunOptions::default() }
    }
}

/// Rejects `inf` and `NaN`, which JSON would carry to the keeper as no limit at all.
fn parse_number(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it is not a number")
}
