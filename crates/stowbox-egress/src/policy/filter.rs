//! Blocks of addresses that are taken out of `public`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{AddressScope, RuleError};

/// An address, or a block in CIDR form. `0.0.0.0/0` stands for every address, of IPv6 too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressBlock(IpNet);

impl AddressBlock {
    /// Returns whether the block holds every address.
    pub fn is_everything(self) -> bool {
        self.0.prefix_len() == 0 && self.0.addr().is_ipv4()
    }

    /// Returns the block's address, if it has only one.
    pub fn single(self) -> Option<IpAddr> {
        (self.0.prefix_len() == self.0.max_prefix_len()).then(|| self.0.addr())
    }

    /// Returns whether the block's first and last addresses are both private.
    pub fn is_private(self) -> bool {
        let ends = [self.0.network(), self.0.broadcast()];
        self.0.prefix_len() > 0 && !ends.into_iter().any(|end| AddressScope::PublicOnly.admits(end))
    }

    fn contains(self, address: IpAddr) -> bool {
        self.is_everything() || self.0.contains(&address.to_canonical())
    }
}

impl FromStr for AddressBlock {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let text = text.trim();
        let single = |_| text.parse().map(|address: IpAddr| address.to_canonical().into());
        text.parse().or_else(single).map(Self).map_err(|_| RuleError::Host(text.to_owned()))
    }
}

impl fmt::Display for AddressBlock {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

serde_as_text!(AddressBlock);

/// Narrows `public`. The filter never opens an address, and does not apply to hosts that a rule
/// names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AddressFilter {
    /// The addresses that are refused.
    pub deny: Vec<AddressBlock>,
    /// The exceptions to `deny`.
    pub allow: Vec<AddressBlock>,
}

impl AddressFilter {
    pub(crate) fn admits(&self, address: IpAddr) -> bool {
        let holds = |blocks: &[AddressBlock]| blocks.iter().any(|block| block.contains(address));
        holds(&self.allow) || !holds(&self.deny)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(text: &str) -> Vec<AddressBlock> {
        text.split_whitespace().map(|block| block.parse().unwrap()).collect()
    }

    #[test]
    fn allow_beats_deny_and_the_rest_is_open() {
        for (deny, allow, address, is_admitted) in [
            ("11.1.0.0/16", "", "11.1.2.3", false),
            ("11.1.0.0/16", "", "::ffff:11.1.2.3", false),
            ("11.1.0.0/16", "", "11.2.0.0", true),
            ("11.1.0.0/16", "11.1.2.3", "11.1.2.3", true),
            ("0.0.0.0/0", "11.1.0.0/16", "11.1.2.3", true),
            ("0.0.0.0/0", "11.1.0.0/16", "11.2.0.0", false),
            ("0.0.0.0/0", "", "2a00::1", false),
            ("::/0", "", "11.1.2.3", true),
        ] {
            let filter = AddressFilter { deny: blocks(deny), allow: blocks(allow) };
            assert_eq!(filter.admits(address.parse().unwrap()), is_admitted, "{deny} {address}");
        }
    }

    #[test]
    fn private_blocks_are_told_from_public_ones() {
        assert!(blocks("10.0.0.0/8 127.0.0.1 fc00::/7").iter().all(|block| block.is_private()));
        assert!(!blocks("0.0.0.0/0 ::/0 11.0.0.0/8").iter().any(|block| block.is_private()));
    }
}
