//! What the parts of a request share in validating themselves.

use crate::error::{Error, Result};

pub(super) const REPO_OR_DIR: &str = "--repo clones and --dir works in place: give one";

/// Fails with the message of the first rule that is broken.
pub(super) fn refuse_first(rules: &[(bool, &str)]) -> Result<()> {
    let broken = rules.iter().find(|(is_broken, _)| *is_broken);
    broken.map_or(Ok(()), |(_, message)| Err(Error::invalid(message)))
}
