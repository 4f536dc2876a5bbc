//! Ports of a sandbox that are published on the host.

use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};

/// One value of `--publish`, written `[HOSTPORT:]PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publish {
    /// With 0, the kernel picks a free one.
    pub host_port: u16,
    /// The port inside.
    pub port: u16,
}

impl FromStr for Publish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (outside, inside) = text.split_once(':').unwrap_or((text, text));
        match (outside.parse(), inside.parse()) {
            (Ok(host_port), Ok(port @ 1..)) => Ok(Self { host_port, port }),
            _ => Err(Error::invalid(format_args!(
                "{text:?} is not PORT or HOSTPORT:PORT, with ports up to 65535"
            ))),
        }
    }
}

/// A port inside that answers on the host's loopback.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Published {
    /// The port inside.
    pub port: u16,
    /// Where it answers on the host.
    #[schema(value_type = String)]
    pub address: SocketAddr,
}
