//! Decides which of a sandbox's requests to GitHub get the user's token.
//!
//! `gh` may read the run's repository, and open, edit and comment on the run's pull request.
//! Nothing else is allowed, so only the gateway can move a ref. Labels and approvals are refused
//! too, because they can trigger a merge.
//!
//! An allowed request is forwarded unchanged. So one that GitHub might parse differently, such as a
//! path with `..` or an object with a duplicate key, is refused and not normalised.

mod arguments;
mod denial;
mod document;
mod fields;
mod graphql;
mod json;
mod rest;
mod search;
mod secrets;
mod token_scope;

pub use self::denial::Denial;
pub use self::token_scope::{ApiRequest, IdLookup, Ids, TokenScope};

impl TokenScope<'_> {
    /// The largest body that can be allowed, and so the most that a proxy need hold.
    pub const MAX_BODY_BYTES: usize = 1 << 20;

    /// Allows a request, or says why not.
    ///
    /// Headers are not seen here, so the caller must keep them from changing a request's meaning:
    /// drop `X-HTTP-Method-Override` and `Content-Encoding`, and label any body as JSON.
    pub fn check(&self, request: &ApiRequest) -> Result<(), Denial> {
        if request.body.len() > Self::MAX_BODY_BYTES {
            return Err(Denial::unreadable("its body is over 1 MiB"));
        }
        if request.method == "POST" && request.target == self.repository.graphql_url().path() {
            graphql::check(self, request.body)
        } else {
            rest::check(self, request)
        }
    }
}
