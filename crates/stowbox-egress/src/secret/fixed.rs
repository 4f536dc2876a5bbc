//! Headers that the proxy sets on every request to a host, whatever the sandbox sent.

use hyper::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};

use super::{Secret, SecretScope};
use crate::{Error, HostRule};

/// Headers that route or frame a request, and so cannot be set.
const RESERVED: [&str; 6] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding"];

/// A header for a host's HTTPS requests. It opens no host. Unlike a secret's, its value may be any
/// common word, so an echo of it is not masked.
#[derive(Clone, Serialize, Deserialize)]
pub struct FixedHeader {
    host: HostRule,
    name: String,
    value: String,
}

impl FixedHeader {
    /// Returns `None` for `public`, or for a header that cannot be set.
    pub fn new(host: HostRule, name: &str, value: &str) -> Option<Self> {
        let name = HeaderName::try_from(name).ok()?.to_string();
        let is_fit = HeaderValue::try_from(value).is_ok() && !RESERVED.contains(&name.as_str());
        (is_fit && !host.is_public()).then(|| Self { host, name, value: value.into() })
    }

    pub(crate) fn into_secret(self) -> Result<Secret, Error> {
        let secret =
            Secret::new(format!("header {}", self.name), vec![self.host], self.value.into());
        Ok(Secret { scope: SecretScope::Header(self.name), ..secret? })
    }
}

impl std::fmt::Debug for FixedHeader {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} for {}", self.name, self.host)
    }
}
