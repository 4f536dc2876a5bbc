//! The server's background jobs. Each has its own thread, so that none blocks another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use stowbox_engine::{Cannot, Error, ErrorKind, Principal, Result};

use crate::revocation;
use crate::state::Server;

const QUEUE_INTERVAL: Duration = Duration::from_millis(200);
const INTERVAL: Duration = Duration::from_secs(1);
/// A thorough sweep also finds stuck keepers and old mirrors.
const THOROUGH_INTERVAL: Duration = Duration::from_secs(30);
/// As often as a sandbox takes checkpoints.
const VOLUME_INTERVAL: Duration = Duration::from_secs(30);
/// The wait after a failed round, since an immediate retry would most likely fail too.
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub(crate) fn start(server: &Server) -> Result<()> {
    let own_engine = || server.auth.engine_for(Principal::Server);
    let Server { auth, tokens_in_use, .. } = server.clone();
    repeat("tokens", revocation::CHECK_INTERVAL, move || {
        tokens_in_use.end_revoked(&auth);
        Ok(())
    })?;

    let engine = own_engine();
    repeat("queue", QUEUE_INTERVAL, move || {
        for record in engine.queue().start_waiting()? {
            tracing::info!(run = %record.id, state = record.state.as_str(), "left the queue");
        }
        Ok(())
    })?;

    let (engine, mut last_thorough) = (own_engine(), None::<Instant>);
    repeat("sweep", INTERVAL, move || {
        let is_thorough = last_thorough.is_none_or(|last| last.elapsed() > THOROUGH_INTERVAL);
        if is_thorough {
            last_thorough = Some(Instant::now());
        }
        let sweep = engine.sweeper().sweep_in_background(is_thorough)?;
        for record in sweep.runs {
            tracing::info!(run = %record.id, state = record.state.as_str(), "swept");
        }
        // The sweep has logged each error. Failing here delays the next round.
        match sweep.errors.len() {
            0 => Ok(()),
            count => Err(Error::new(ErrorKind::Failed, format_args!("steps that failed: {count}"))),
        }
    })?;

    let engine = own_engine();
    repeat("volumes", VOLUME_INTERVAL, move || engine.e2b()?.save_volumes())?;

    let engine = own_engine();
    let watch = move || {
        let log = stowbox_mail::Log {
            notes: &|note| tracing::info!(job = "mail", "{note}"),
            warnings: &|warning| tracing::warn!(job = "mail", "{warning}"),
        };
        stowbox_mail::watch(&engine, log)
    };
    thread::Builder::new().name("mail".into()).spawn(watch).cannot("start a thread")?;

    if let Some(sender) = own_engine().webhook_sender()? {
        repeat("webhook", QUEUE_INTERVAL, move || {
            sender.send_due()?.iter().for_each(|error| tracing::warn!("{error}"));
            Ok(())
        })?;
    }
    Ok(())
}

fn repeat(
    name: &'static str,
    interval: Duration,
    mut job: impl FnMut() -> Result<()> + Send + 'static,
) -> Result<()> {
    let work = move || {
        let _span = tracing::error_span!("job", job = name).entered();
        loop {
            let done = catch_panic(&mut job).inspect_err(|error| tracing::warn!("{error}"));
            thread::sleep(if done.is_ok() { interval } else { RETRY_DELAY });
        }
    };
    thread::Builder::new().name(name.into()).spawn(work).map(drop).cannot("start a thread")
}

/// Turns a panic into an error. Jobs keep their state in the database, so a restart is safe.
fn catch_panic(round: impl FnOnce() -> Result<()>) -> Result<()> {
    let panicked = |_| Err(Error::new(ErrorKind::Failed, "the job panicked, and restarts"));
    catch_unwind(AssertUnwindSafe(round)).unwrap_or_else(panicked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_one_failed_round() {
        let error = catch_panic(|| panic!("a fault")).unwrap_err();
        assert_eq!(error.message, "the job panicked, and restarts");
    }
}
