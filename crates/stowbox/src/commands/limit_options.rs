//! The options that limit a sandbox.

use clap::Args;
use stowbox_engine::limits::Limits;

#[derive(Args, Clone, Default, PartialEq)]
pub(crate) struct LimitOptions {}

impl LimitOptions {
    /// Lays the options that were given over `limits`.
    pub(crate) fn apply(self, limits: Limits) -> Limits {
        limits
    }
}
