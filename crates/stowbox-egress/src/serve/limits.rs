//! The limits that both enforcement and error messages use.

/// The largest request that is read whole, to be metered or shown to a guard.
pub(super) const MAX_BUFFERED_BYTES: u32 = 32 << 20;
/// Each connection takes two descriptors, and a process commonly has 1,024.
pub(super) const MAX_CONNECTIONS: usize = 400;
