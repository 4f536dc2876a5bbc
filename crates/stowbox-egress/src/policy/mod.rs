//! Decides where a sandbox may connect, and remembers where it tried to.
//!
//! Nothing here touches the network.

/// Serializes a type as the text that its `Display` writes and its `FromStr` reads.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

mod address;
mod allowlist;
mod filter;
mod host;
mod report;
mod rule;

pub(crate) use address::AddressScope;
pub use address::is_public_address;
pub(crate) use allowlist::Allowlist;
pub use allowlist::SetupAccess;
pub use filter::{AddressBlock, AddressFilter};
pub(crate) use host::Host;
pub use host::{Destination, RuleError};
pub use report::{NetworkReport, Reached, Refused};
pub use rule::HostRule;
