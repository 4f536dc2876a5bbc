//! Hosts and ports, in canonical form.
//!
//! Invariant: a parsed name holds only lower-case letters, digits, `-`, `_` and `.`, so it is
//! safe in a header, in a shell command and on a terminal.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

const MAX_NAME_LENGTH: usize = 253;
pub(super) const ANY_PORT: u16 = 0;

/// Text that is not a host rule or a destination.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    /// A URL was given in place of its host.
    #[error("expected a host, not a URL; write {host}")]
    Url {
        /// The URL's host and port, without any password that it held.
        host: String,
    },
    /// The host is neither a name nor an address.
    #[error("{0:?} is not a host name or an IP address")]
    Host(String),
    /// The port is missing or out of range.
    #[error("{0:?} is not a port from 1 to 65535")]
    Port(String),
    /// A `*` is somewhere other than in front of a domain.
    #[error("{0:?} is not a wildcard of the form *.DOMAIN")]
    Wildcard(String),
    /// `public` was given a port.
    #[error("`public` takes no port")]
    PublicWithPort,
}

impl RuleError {
    /// Returns the next step for the user.
    pub fn hint(&self) -> Option<String> {
        Some("Give one of HOST, HOST:PORT, [IPV6]:PORT, *.DOMAIN or public.".to_owned())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Result<Self, RuleError> {
        let bare = text.strip_suffix('.').unwrap_or(text);
        let unbracketed = bare.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = unbracketed.unwrap_or(bare).parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Other spellings of an address, such as `0x7f.1` or a lone number, are not names.
        match url::Host::parse(bare) {
            Ok(url::Host::Domain(name))
                if name.len() <= MAX_NAME_LENGTH
                    && !name.starts_with('-')
                    && name.split('.').all(is_label) =>
            {
                Ok(Self::Name(name))
            }
            _ => Err(RuleError::Host(text.to_owned())),
        }
    }

    /// Returns the destination of a name that was only looked up.
    pub(crate) fn on_any_port(self) -> Destination {
        Destination { host: self, port: ANY_PORT }
    }

    /// Returns the addresses of a host that needs no lookup.
    pub(crate) fn fixed_addresses(&self) -> Option<Vec<IpAddr>> {
        match self {
            Self::Address(address) => Some(vec![*address]),
            Self::Name(_) if self.is_loopback() => {
                Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
            }
            Self::Name(_) => None,
        }
    }

    pub(crate) fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// Returns whether both are one host. `localhost` and `127.0.0.1` are, because inside they
    /// lead to the same listener.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let is_localhost = |host: &Self| match host {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => *address == Ipv4Addr::LOCALHOST,
        };
        self == other || (is_localhost(self) && is_localhost(other))
    }

    /// Returns the host as certificates and `NO_PROXY` spell it.
    pub(crate) fn unbracketed(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            _ => f.write_str(&self.unbracketed()),
        }
    }
}

/// Splits `HOST[:PORT]`. An IPv6 address without brackets has no port.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), RuleError> {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => match port.parse() {
            Ok(number @ 1..) if !port.starts_with('+') => Ok((host, Some(number))),
            _ => Err(RuleError::Port(port.to_owned())),
        },
        _ => Ok((text, None)),
    }
}

/// A host and a port, written `HOST:PORT`. A name that was only looked up has no port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Destination {
    pub(crate) fn parse(text: &str, default_port: Option<u16>) -> Result<Self, RuleError> {
        let (host, port) = split_port(text)?;
        let port = port.or(default_port).ok_or_else(|| RuleError::Port(String::new()))?;
        Ok(Self { host: Host::parse(host)?, port })
    }

    /// Returns the pseudo-host under which reports list web access through a model's provider.
    pub(crate) fn anywhere() -> Self {
        Host::Name("web-via-model.invalid".into()).on_any_port()
    }

    /// Returns the address inside the sandbox that forwards to this loopback destination.
    pub fn listen_address(&self) -> SocketAddr {
        match self.host {
            Host::Address(address) => (address, self.port).into(),
            Host::Name(_) => (Ipv4Addr::LOCALHOST, self.port).into(),
        }
    }
}

impl FromStr for Destination {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        Self::parse(text, Some(ANY_PORT))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            ANY_PORT => write!(f, "{}", self.host),
            port => write!(f, "{}:{port}", self.host),
        }
    }
}

serde_as_text!(Destination);
