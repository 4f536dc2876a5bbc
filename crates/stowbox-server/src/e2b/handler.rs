//! What the handlers of the E2B API share.

use super::error::{E2bError, E2bResult};
use crate::caller::spawn_blocking;

/// A status with a JSON body.
pub(super) type Reply = E2bResult<(axum::http::StatusCode, axum::Json<serde_json::Value>)>;

/// Runs `work` on a blocking thread.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> E2bResult<T> + Send + 'static,
) -> E2bResult<T> {
    spawn_blocking(work).await.map_err(E2bError::failed)?
}
