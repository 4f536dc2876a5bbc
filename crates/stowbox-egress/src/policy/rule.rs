//! The values of `--allow`, and which destinations each one covers.

use std::fmt;
use std::str::FromStr;

use super::host::{ANY_PORT, split_port};
use super::{AddressScope, Destination, Host, RuleError};

const PUBLIC: &str = "public";

/// `HOST[:PORT]`, `*.DOMAIN[:PORT]` or `public`. Without a port, it covers every port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostRule {
    hosts: Hosts,
    port: Option<u16>,
    /// Even a host that the rule names may be dialled only at a public address.
    is_public_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Hosts {
    One(Host),
    /// Every name that ends in this suffix, which starts with a dot.
    Under(String),
    Public,
}

impl HostRule {
    pub(super) const PUBLIC: Self =
        Self { hosts: Hosts::Public, port: None, is_public_only: false };

    /// Returns the rule for the host and port of a base URL, such as a model's.
    pub fn for_url(url: &url::Url) -> Result<Self, RuleError> {
        let host = Host::parse(url.host_str().unwrap_or_default())?;
        Ok(Self {
            hosts: Hosts::One(host),
            port: url.port_or_known_default(),
            is_public_only: false,
        })
    }

    /// Returns whether this is `public`, which no secret may have as a host.
    pub fn is_public(&self) -> bool {
        self.hosts == Hosts::Public
    }

    /// Returns this rule for someone who may not reach private networks, whatever a name resolves to.
    #[must_use]
    pub fn public_only(self) -> Self {
        Self { is_public_only: true, ..self }
    }

    /// Returns whether the rule names a host that is known to be private without a lookup.
    pub fn names_private_address(&self) -> bool {
        let Hosts::One(host) = &self.hosts else { return false };
        host.fixed_addresses().is_some_and(|all| !all.into_iter().all(super::is_public_address))
    }

    /// Returns whether `other` names one host, which this rule names too or has under its domain.
    pub fn includes(&self, other: &Self) -> bool {
        let has_host = match (&self.hosts, &other.hosts) {
            (Hosts::One(own), Hosts::One(host)) => own.is_same_as(host),
            (Hosts::Under(suffix), Hosts::One(Host::Name(name))) => name.ends_with(suffix),
            _ => false,
        };
        has_host && (self.port.is_none() || self.port == other.port)
    }

    /// Returns the addresses that this rule allows for `destination`, or `None` if it does not
    /// match.
    pub(crate) fn reach(&self, destination: &Destination) -> Option<AddressScope> {
        if self.port.is_some_and(|port| port != destination.port) {
            return None;
        }
        match (&self.hosts, &destination.host) {
            (Hosts::One(named), host) => {
                let same = if self.port.is_some() { named.is_same_as(host) } else { named == host };
                same.then_some(if self.is_public_only {
                    AddressScope::PublicOnly
                } else {
                    AddressScope::Anywhere
                })
            }
            (Hosts::Under(suffix), Host::Name(name)) => {
                name.ends_with(suffix).then_some(AddressScope::PublicOnly)
            }
            (Hosts::Under(_), Host::Address(_)) => None,
            (Hosts::Public, _) => Some(AddressScope::PublicOnly),
        }
    }

    /// Returns whether the rule covers `host` on some port.
    pub(crate) fn covers(&self, host: &Host) -> bool {
        self.reach(&Destination { host: host.clone(), port: self.port.unwrap_or(ANY_PORT) })
            .is_some()
    }

    /// Returns the loopback host that this rule names, and its port if it has one.
    pub(crate) fn loopback(&self) -> Option<(&Host, Option<u16>)> {
        match &self.hosts {
            Hosts::One(host) if host.is_loopback() => Some((host, self.port)),
            _ => None,
        }
    }

    /// Returns the destination that needs a listener of its own for this rule to work.
    pub(crate) fn direct_destination(&self) -> Option<Destination> {
        let (host, port) = self.loopback()?;
        Some(Destination { host: host.clone(), port: port? })
    }
}

/// Converts to the rule that a person would write, which omits ports 80 and 443.
impl From<&Destination> for HostRule {
    fn from(Destination { host, port }: &Destination) -> Self {
        let is_web = matches!(*port, ANY_PORT | 80 | 443) && !host.is_loopback();
        Self {
            hosts: Hosts::One(host.clone()),
            port: (!is_web).then_some(*port),
            is_public_only: false,
        }
    }
}

impl FromStr for HostRule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let text = text.trim();
        if let Some((_, rest)) = text.split_once("://") {
            let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
            let host = authority.rsplit('@').next().unwrap_or_default();
            return Err(RuleError::Url { host: host.escape_debug().to_string() });
        }
        let (host, port) = split_port(text)?;
        let hosts = if host.eq_ignore_ascii_case(PUBLIC) {
            port.map_or(Ok(Hosts::Public), |_| Err(RuleError::PublicWithPort))?
        } else if host.contains('*') {
            match host.strip_prefix("*.").map(Host::parse) {
                Some(Ok(Host::Name(domain))) => Hosts::Under(format!(".{domain}")),
                _ => return Err(RuleError::Wildcard(text.to_owned())),
            }
        } else {
            Hosts::One(Host::parse(host)?)
        };
        Ok(Self { hosts, port, is_public_only: false })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            // The dot keeps a host that is called "public" from reading back as every host.
            Hosts::One(Host::Name(name)) if name == PUBLIC => write!(f, "{name}.")?,
            Hosts::One(host) => write!(f, "{host}")?,
            Hosts::Under(suffix) => write!(f, "*{suffix}")?,
            Hosts::Public => f.write_str(PUBLIC)?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// The suffix of a [public-only](HostRule::public_only) rule when it is serialized.
const PUBLIC_ONLY: &str = " (public only)";

impl serde::Serialize for HostRule {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mark = if self.is_public_only { PUBLIC_ONLY } else { "" };
        serializer.collect_str(&format_args!("{self}{mark}"))
    }
}

impl<'de> serde::Deserialize<'de> for HostRule {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let marked = text.strip_suffix(PUBLIC_ONLY);
        let rule = marked.unwrap_or(&text).parse().map_err(serde::de::Error::custom)?;
        Ok(Self { is_public_only: marked.is_some(), ..rule })
    }
}
