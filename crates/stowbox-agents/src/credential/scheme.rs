//! How a credential is presented to a provider.

/// How a credential is presented to its provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    /// The provider's usual API key.
    Key,
    /// A gateway's token, always sent as `Authorization: Bearer`.
    Bearer,
    /// A subscription's access token.
    OAuth,
}
