//! Reads the errors of `object_store`, the client of buckets.

use std::error::Error;

/// Returns the HTTP status that a server refused with. The client gives most only as text.
pub fn status_of(error: &impl Error) -> Option<u16> {
    error.to_string().split_once("status code: ")?.1.get(..3)?.parse().ok()
}

/// Whether a request that was refused with `status` may succeed later.
pub fn is_transient(status: u16) -> bool {
    matches!(status, 408 | 409 | 429 | 500 | 502..)
}
