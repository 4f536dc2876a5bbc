//! What a pull needs in order to reach a registry.

use reqwest::blocking::Client;
use url::Url;

use super::login::Logins;

/// The client, logins and network policy for reaching registries.
pub struct Registry<'a> {
    /// The HTTP client, which must not follow redirects itself.
    pub client: Client,
    /// The logins that may be used.
    pub logins: Logins,
    /// Any caller could pull with these, so any may use the image.
    pub is_public: bool,
    /// Returns whether a request may go to a URL. A registry can redirect to any other.
    pub may_reach: &'a (dyn Fn(&Url) -> bool + Sync),
}
