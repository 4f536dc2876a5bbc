//! Limits on how far an archive may expand.
//!
//! An entry is charged by the size that it declares, before any of it is
//! unpacked, and must then have that size. So a refusal is quick.

use std::cell::Cell;

use super::error::{ImportError, Limit};

/// An archive may expand this far whatever its ratio, since small files can compress very well.
const RATIO_FREE_BYTES: u64 = 128 << 20;

/// The limits on an archive. The depth limit of 256 applies to folders too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ImportLimits {
    /// The bytes that it may expand to: 20 GiB by default.
    pub bytes: u64,
    /// The files, folders and links that it may make: 2,000,000 by default.
    pub entries: u64,
    /// How many times its own size it may expand to, once past 128 MiB: 200 by default.
    pub ratio: u64,
}

impl Default for ImportLimits {
    fn default() -> Self {
        Self { bytes: 20 << 30, entries: 2_000_000, ratio: 200 }
    }
}

pub(super) struct Budget {
    limits: ImportLimits,
    packed_bytes: u64,
    entries: Cell<u64>,
    bytes: Cell<u64>,
}

impl Budget {
    pub(super) fn for_archive(limits: ImportLimits, packed_bytes: u64) -> Self {
        Self { limits, packed_bytes, entries: Cell::new(0), bytes: Cell::new(0) }
    }

    pub(super) fn for_folder() -> Self {
        Self::for_archive(ImportLimits { bytes: u64::MAX, entries: u64::MAX, ratio: 1 }, u64::MAX)
    }

    pub(super) fn charge(&self, entries: u64, bytes: u64) -> Result<(), ImportError> {
        self.entries.update(|spent| spent.saturating_add(entries));
        self.bytes.update(|spent| spent.saturating_add(bytes));
        let by_ratio = self.packed_bytes.saturating_mul(self.limits.ratio).max(RATIO_FREE_BYTES);
        let limit = if self.entries.get() > self.limits.entries {
            Limit::Entries(self.limits.entries)
        } else if self.bytes.get() > self.limits.bytes {
            Limit::Bytes(self.limits.bytes)
        } else if self.bytes.get() > by_ratio {
            Limit::Ratio(self.limits.ratio)
        } else {
            return Ok(());
        };
        Err(ImportError::PastLimit { limit })
    }
}
