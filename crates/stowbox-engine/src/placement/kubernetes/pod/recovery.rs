//! The finisher of a run whose own pod is gone, working from what the bucket has.

use jiff::Timestamp;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::progress::RunProgress;
use stowbox_snapshot::{Checkpoint, Note};

use super::shared::Pod;
use crate::keeper;
use crate::run::handle::Run;
use crate::run::history::{self, History, RUN_LABEL};
use crate::run::{finisher, injection};
use crate::state::database::PodPurpose;
use crate::state::home::make_folder;

pub(super) fn finish(pod: &Pod, purpose: PodPurpose) -> Result<()> {
    let mut run = pod.load()?;
    let history = History::of(&run)?;
    history.catch_up(&|_| {})?;
    let saved = if history.has_checkpoints()? {
        history.store.history(history.name())?
    } else {
        Vec::new()
    };
    let (noted, is_first_try) =
        run.read(|entry| (entry.record.checkpoint.clone(), !entry.progress.is_saved));
    let is_own = |it: &&Checkpoint| {
        Some(&it.id) == noted.as_ref() || it.labels.get(RUN_LABEL) == Some(&run.id.0)
    };
    let own = saved.iter().rev().find(is_own);

    // The steps on record were taken in folders that are gone.
    run.update(|entry| {
        if is_first_try || own.map(|own| &own.id) != noted.as_ref() {
            let ended_at = entry.record.ended_at.unwrap_or_else(Timestamp::now);
            entry.record.warn(describe_age(own, ended_at));
        }
        let mut earlier = std::mem::take(&mut entry.progress);
        if noted.as_ref().is_some_and(|noted| saved.iter().all(|it| it.id != *noted)) {
            // The branch may be newer than the checkpoint, which must not pass for a rewind.
            earlier.thread.commits.disown();
        }
        entry.record.branch.clone_from(&run.request.git.branch);
        entry.record.checkpoint = own.map(|own| own.id.clone());
        entry.progress = RunProgress {
            made_workspace: earlier.made_workspace && saved.is_empty(),
            has_run: true,
            before_job: earlier.before_job,
            may_post_message: earlier.may_post_message,
            thread: earlier.thread,
            has_added_task: earlier.has_added_task,
            is_superseded: earlier.is_superseded,
            installed: earlier.installed,
            injected: earlier.injected,
            is_chosen: earlier.is_chosen,
            failed_deliveries: earlier.failed_deliveries,
            left_queue_at: earlier.left_queue_at,
            ..RunProgress::default()
        };
    })?;
    make_folder(&run.home.scratch(&run.id)).cannot("make the run's folder")?;
    injection::restore_list(&run)?;

    if purpose == PodPurpose::Redeliver {
        // Whatever came after the run's last checkpoint, but for a rewind, is another's work.
        if let Some(own) = own {
            let own = history::rewind_after(&saved, &own.id).unwrap_or(own);
            history.rewind(&own.id, None, Note::default())?;
            history.restore(None, &|_| {})?;
        }
        (run.request.sandbox.store, run.request.sandbox.sync, run.request.sandbox.workspace) =
            (None, None, None);
    } else if !saved.is_empty() {
        history.restore(None, &|_| {})?;
        fence_earlier_pod(&run, &history)?;
    }
    keeper::prepare_project(&run, &|_| {})?;
    pod.check_not_replaced()?;
    finisher::take_over(&run, &|_| {}).map(drop)
}

/// Takes the next number in the bucket. If the earlier pod still lives, what it uploads goes to a fork.
fn fence_earlier_pod(run: &Run, history: &History) -> Result<()> {
    let message = format!("recovery of {}", run.id);
    history::checkpoint(run, message.as_str().into(), false, None)?;
    match history.store.upload(history.name())?.fork {
        None => Ok(()),
        Some(_) => {
            Err(Error::new(ErrorKind::Temporary, "the earlier pod has uploaded more meanwhile"))
        }
    }
}

fn describe_age(checkpoint: Option<&Checkpoint>, ended_at: Timestamp) -> String {
    let Some(Checkpoint { id, time, .. }) = checkpoint else {
        return "it had uploaded no checkpoint, so only what it had pushed is left of its work"
            .into();
    };
    let seconds = ended_at.duration_since(*time).as_secs().max(0);
    format!(
        "its work was recovered from the checkpoint {id}, which was {seconds}s old when it ended"
    )
}
