//! Retries a forge operation after a temporary error.

use std::time::Duration;

use super::error::ForgeError;

/// The pauses between the tries of one operation.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// A rate limit that lasts longer than this is left to the caller's next try.
const LONGEST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(15);

pub(super) fn retrying<T>(
    mut operation: impl FnMut() -> Result<T, ForgeError>,
) -> Result<T, ForgeError> {
    for backoff in BACKOFF {
        let pause = match operation() {
            Err(ForgeError::RateLimited { wait, .. }) if wait <= LONGEST_RATE_LIMIT_WAIT => {
                wait.max(backoff)
            }
            Err(error @ ForgeError::RateLimited { .. }) => return Err(error),
            Err(error) if error.is_temporary() => backoff,
            outcome => return outcome,
        };
        std::thread::sleep(pause);
    }
    operation()
}
