//! Tells a bucket's temporary failures from lasting ones.

use std::error::Error as _;

use object_store::client::HttpError;
use stowbox_util::bucket::{is_transient, status_of};

pub(super) fn is_temporary(error: &object_store::Error) -> bool {
    if let Some(status) = status_of(error) {
        return is_transient(status);
    }
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    // A folder's errors, such as a full disk or a lost mount, may pass too.
    causes.any(|cause| {
        let io = cause.downcast_ref::<std::io::Error>();
        cause.is::<HttpError>()
            || io.is_some_and(|io| io.kind() != std::io::ErrorKind::PermissionDenied)
    })
}
