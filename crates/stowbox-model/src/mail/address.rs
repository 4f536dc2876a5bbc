//! Checks mail addresses.

use crate::error::{Error, Result};

const LONGEST_ADDRESS: usize = 254;

/// Refuses all but a plain `NAME@DOMAIN`, which is safe in a header and routes nowhere else.
pub fn check_address(address: &str) -> Result<()> {
    let is_made_of = |text: &str, marks: &str| {
        let is_allowed = |next: char| next.is_alphanumeric() || marks.contains(next);
        text.split('.').all(|label| !label.is_empty() && label.chars().all(is_allowed))
    };
    let is_plain = address.split_once('@').is_some_and(|(local_part, domain)| {
        is_made_of(local_part, "#$&'*+-/=?^_`{|}~") && is_made_of(domain, "-")
    });
    if is_plain && address.len() <= LONGEST_ADDRESS {
        return Ok(());
    }
    let shown: String = address.chars().take(LONGEST_ADDRESS).collect();
    Err(Error::invalid(format_args!("{shown:?} is not an address such as me@example.com")))
}
