//! What a server does with nobody asking. Each chore has a thread, so that none holds up another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_engine::{Attempt, Error, ErrorKind, Result};

use crate::{Server, revocation};

const QUEUE_INTERVAL: Duration = Duration::from_millis(200);
const INTERVAL: Duration = Duration::from_secs(1);
/// A thorough sweep also finds stuck keepers and old mirrors.
const THOROUGH_INTERVAL: Duration = Duration::from_secs(30);
/// As often as a sandbox takes checkpoints.
const VOLUME_INTERVAL: Duration = Duration::from_secs(30);
/// After a failure, which would most likely repeat.
const PAUSE: Duration = Duration::from_secs(5);

pub(crate) fn start(server: &Server) -> Result<()> {
    let Server { engine, tokens_in_use, .. } = server.clone();
    repeat("tokens", revocation::CHECK_INTERVAL, move || {
        tokens_in_use.end_revoked(&engine);
        Ok(())
    })?;

    let engine = server.engine.clone();
    repeat("queue", QUEUE_INTERVAL, move || {
        for record in engine.start_queued()? {
            tracing::info!(run = %record.id, state = record.state.as_str(), "left the queue");
        }
        Ok(())
    })?;

    let (engine, mut last_thorough) = (server.engine.clone(), None::<Instant>);
    repeat("sweep", INTERVAL, move || {
        let is_thorough = last_thorough.is_none_or(|last| last.elapsed() > THOROUGH_INTERVAL);
        if is_thorough {
            last_thorough = Some(Instant::now());
        }
        let sweep = engine.sweep_in_background(is_thorough)?;
        for record in sweep.runs {
            tracing::info!(run = %record.id, state = record.state.as_str(), "swept");
        }
        let mut errors = sweep.errors;
        let last = errors.pop();
        errors.iter().for_each(|error| tracing::warn!(chore = "sweep", "{error}"));
        last.map_or(Ok(()), Err)
    })?;

    let engine = server.engine.clone();
    repeat("volumes", VOLUME_INTERVAL, move || engine.leases()?.save_volumes())?;

    let engine = server.engine.clone();
    let watch = move || {
        let log = stowbox_mail::Log {
            notes: &|note| tracing::info!(chore = "mail", "{note}"),
            warnings: &|warning| tracing::warn!(chore = "mail", "{warning}"),
        };
        stowbox_mail::watch(&engine, log)
    };
    thread::Builder::new().name("mail".into()).spawn(watch).cannot("start a thread")?;

    if let Some(announcer) = server.engine.announcer()? {
        repeat("webhook", QUEUE_INTERVAL, move || {
            announcer
                .send_due()?
                .iter()
                .for_each(|error| tracing::warn!(chore = "webhook", "{error}"));
            Ok(())
        })?;
    }
    Ok(())
}

fn repeat(
    name: &'static str,
    interval: Duration,
    mut chore: impl FnMut() -> Result<()> + Send + 'static,
) -> Result<()> {
    let work = move || {
        loop {
            let done =
                survive(&mut chore).inspect_err(|error| tracing::warn!(chore = name, "{error}"));
            thread::sleep(if done.is_ok() { interval } else { PAUSE });
        }
    };
    thread::Builder::new().name(name.into()).spawn(work).map(drop).cannot("start a thread")
}

/// Turns a panic into a failure. What a chore must remember is in the database, so it can start afresh.
fn survive(round: impl FnOnce() -> Result<()>) -> Result<()> {
    let panicked = |_| Err(Error::new(ErrorKind::Failed, "it panicked, and starts again"));
    catch_unwind(AssertUnwindSafe(round)).unwrap_or_else(panicked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_one_failed_round() {
        let error = survive(|| panic!("a fault")).unwrap_err();
        assert_eq!(error.message, "it panicked, and starts again");
    }
}
