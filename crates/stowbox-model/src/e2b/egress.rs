//! Where an E2B sandbox may connect to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stowbox_egress::{AddressBlock, AddressFilter, FixedHeader, HostRule};

use crate::error::{Error, Result};
use crate::sandbox_api::NetworkRules;

const EVERYTHING: &str = "0.0.0.0/0";

const MOST_RULES: usize = 1000;

/// For each host, the headers that are set on its HTTPS requests outside the sandbox.
pub type HostHeaders = BTreeMap<String, BTreeMap<String, String>>;

/// A sandbox's network, as its caller wrote it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Egress {
    /// Addresses, blocks of them, names and `*.DOMAIN`s. They win over `deny`.
    pub allow: Vec<String>,
    /// Addresses and blocks.
    pub deny: Vec<String>,
    /// `false` denies every address.
    pub has_internet: Option<bool>,
}

impl Egress {
    /// `usual` is what the settings open to every sandbox, which stays unless all is denied.
    pub fn rules(&self, usual: Vec<HostRule>, headers: &HostHeaders) -> Result<NetworkRules> {
        let headers = fixed_headers(headers)?;
        if self.allow.len() + self.deny.len() + headers.len() > MOST_RULES {
            return Err(Error::invalid(format_args!("a network has at most {MOST_RULES} rules")));
        }
        let block = |text: &str| {
            text.parse::<AddressBlock>().map_err(|_| {
                Error::invalid(format_args!(
                    "{text:?} cannot be denied: give an address or a block"
                ))
            })
        };
        let offline = (self.has_internet == Some(false)).then_some(EVERYTHING);
        let deny = self.deny.iter().map(String::as_str).chain(offline).map(block);
        let mut addresses = AddressFilter { deny: deny.collect::<Result<_>>()?, allow: Vec::new() };
        let is_closed = addresses.deny.iter().any(|block| block.is_everything());

        let mut allow = if is_closed { Vec::new() } else { usual };
        allow.retain(|rule| !rule.is_public());
        let mut needs_public = !is_closed;
        for text in self.allow.iter().map(|text| if text == "*" { EVERYTHING } else { text }) {
            let Ok(block) = text.parse::<AddressBlock>() else {
                allow.push(host_rule(text)?);
                continue;
            };
            addresses.allow.push(block);
            match block.single() {
                Some(address) if address.is_ipv6() => {
                    allow.push(host_rule(&format!("[{address}]"))?)
                }
                Some(address) => allow.push(host_rule(&address.to_string())?),
                None if block.is_private() => {
                    return Err(Error::forbidden(format_args!("{text} is a private network"))
                        .with_hint("Name each of its hosts that is needed."));
                }
                None => needs_public = true,
            }
        }
        if needs_public {
            allow.push(host_rule("public")?);
        }
        Ok(NetworkRules { allow, addresses, headers })
    }
}

fn fixed_headers(by_host: &HostHeaders) -> Result<Vec<FixedHeader>> {
    let all = by_host.iter().flat_map(|(host, headers)| headers.iter().map(move |it| (host, it)));
    let fixed = all.map(|(host, (name, value))| {
        FixedHeader::new(host_rule(host)?, name, value).ok_or_else(|| {
            Error::invalid(format_args!("the header {name:?} cannot be set to that for {host}"))
        })
    });
    fixed.collect()
}

/// Parses a host name as E2B's clients write it.
pub fn host_rule(text: &str) -> Result<HostRule> {
    text.parse().map_err(Error::invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(allow: &str, deny: &str) -> Result<String> {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        let egress = Egress { allow: words(allow), deny: words(deny), has_internet: None };
        let rules = egress
            .rules(vec![host_rule("usual.test")?, host_rule("public")?], &HostHeaders::new())?;
        Ok(Vec::from_iter(rules.allow.iter().map(HostRule::to_string)).join(" "))
    }

    #[test]
    fn public_stays_only_while_some_block_of_addresses_is_open() {
        for (allow, deny, expected) in [
            ("", "", "usual.test public"),
            ("", "11.0.0.0/8", "usual.test public"),
            ("", "0.0.0.0/0", ""),
            ("*.a.test 11.0.0.1 2a00::1/128", "0.0.0.0/0", "*.a.test 11.0.0.1 [2a00::1]"),
            ("11.0.0.0/8", "0.0.0.0/0", "public"),
        ] {
            assert_eq!(rules(allow, deny).unwrap(), expected, "{allow} {deny}");
        }
    }

    #[test]
    fn a_name_cannot_be_denied_nor_a_private_network_allowed() {
        assert!(rules("", "a.test").is_err());
        assert!(rules("10.0.0.0/8", "").is_err());
        assert!(rules("not a/host", "").is_err());
    }
}
