//! Truncates tool output, so that it fits a model's context.

use std::collections::VecDeque;
use std::fmt::{self, Display};
use std::io::{self, Write};

/// The most bytes of output, of a file or of a patch in one result.
pub(super) const LIMIT_BYTES: usize = 30_000;

/// The start and the end of a stream of any length.
#[derive(Default)]
pub(super) struct Truncated {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Truncated {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(LIMIT_BYTES / 2 - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(LIMIT_BYTES / 2);
        self.end.drain(..excess);
        self.left_out += excess;
    }
}

impl Write for Truncated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Display for Truncated {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut bytes = self.start.clone();
        if self.left_out > 0 {
            bytes.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        bytes.extend(&self.end);
        formatter.write_str(&String::from_utf8_lossy(&bytes))
    }
}
