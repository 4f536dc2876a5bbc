//! Retries a forge operation after a temporary error.

use std::time::Duration;

use super::error::ForgeError;

/// The pauses between the tries of one operation, in milliseconds. GitLab can take 40 s to notice a
/// push, and only that is given all of them.
const BACKOFF: [u64; 8] = [250, 1_000, 2_000, 4_000, 8_000, 10_000, 15_000, 15_000];
const ORDINARY_RETRIES: usize = 2;
/// A rate limit that lasts longer than this is left to the caller's next try.
const LONGEST_RATE_LIMIT_WAIT: Duration = Duration::from_secs(15);

pub(super) fn retrying<T>(
    mut operation: impl FnMut() -> Result<T, ForgeError>,
) -> Result<T, ForgeError> {
    let mut ordinary = 0..ORDINARY_RETRIES;
    for backoff in BACKOFF.map(Duration::from_millis) {
        let wait = match operation() {
            Err(ForgeError::PushNotSeen { .. }) => Duration::ZERO,
            Err(error) if error.is_temporary() => match error.retry_after().unwrap_or_default() {
                wait if wait <= LONGEST_RATE_LIMIT_WAIT && ordinary.next().is_some() => wait,
                _ => return Err(error),
            },
            outcome => return outcome,
        };
        std::thread::sleep(wait.max(backoff));
    }
    operation()
}
