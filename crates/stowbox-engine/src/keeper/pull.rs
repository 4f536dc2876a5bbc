//! Pulls a run's image, on a thread that the end of the run does not wait for.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use stowbox_files::Root;
use stowbox_image::LockedImage;
use stowbox_model::error::Result;

use super::event::ending_error;
use super::shared::Keeper;
use crate::run::images::{ImageFetcher, ImageObserver};

/// How often a wait for a pull checks whether the run is ending.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A pull cannot be interrupted, so a run that ends leaves it to end with the keeper.
pub(super) fn fetch(keeper: &Arc<Keeper>, name: String) -> Result<LockedImage> {
    let (sender, fetched) = mpsc::channel();
    keeper.spawn(move |keeper| {
        let run = &keeper.run;
        let fetcher = ImageFetcher {
            home: run.home.clone(),
            variables: run.credentials.variables.clone(),
            cwd: run.credentials.cwd.clone(),
            policy: run.request.internal.policy.clone(),
        };
        let progress = keeper.progress_reporter();
        let notes = |note: &str| keeper.client.note(note);
        let observer =
            ImageObserver { notes: &notes, progress: &progress, ..ImageObserver::SILENT };
        let _ = sender.send(fetcher.get_for(&name, &run.workspace.folder(Root::Project), observer));
    });
    loop {
        match fetched.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) if keeper.is_starting() => {}
            Err(_) => return Err(ending_error(&keeper.run)),
        }
    }
}
