//! The checkpoints of a running sandbox, and the uploads and syncs behind them.
//!
//! Each of the three has a thread that sleeps between rounds, so a slow bucket never delays a
//! checkpoint. What fails in a round is tried again in the next, and last of all by the finisher,
//! which reports it.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, to_value};
use stowbox_files::Root;
use stowbox_sandbox::release_free_memory;
use stowbox_snapshot::{Checkpoint, Note, Watcher};
use stowbox_util::lock;

use super::{Happening, Keeper, steps};
use crate::model::error::{Attempt, Result};
use crate::model::protocol::WorkspaceRequest;
use crate::model::record::Ending;
use crate::run::handle::Run;
use crate::run::history::{self, CONVERSATION, History};
use crate::run::{byproducts, injection};

/// A run that is over sooner than this has only its finisher's checkpoint.
const FIRST_DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(super) struct Checkpoints {
    /// Empty once the run is ending. Its holder has the turn to save or rewrite the folders.
    watcher: Mutex<Option<Watcher>>,
    /// Held while the `sync` setting is at work, and taken before `watcher`. False once the run is ending.
    may_sync: Mutex<bool>,
    has_news: Mutex<bool>,
    news_came: Condvar,
}

impl Checkpoints {
    /// Costs nothing. `processes` is the sandbox's `/proc`.
    pub(super) fn new(processes: PathBuf) -> Self {
        let mounts = Root::ALL.map(|root| (history::stored_as(root), root.mount_point().into()));
        let watcher = Watcher::with_processes(processes, mounts.into());
        Self {
            watcher: Mutex::new(Some(watcher)),
            may_sync: Mutex::new(true),
            has_news: Mutex::new(false),
            news_came: Condvar::new(),
        }
    }

    /// Takes a checkpoint now, even if nothing has changed.
    pub(super) fn take(&self, keeper: &Keeper, note: Note) -> Result<Checkpoint> {
        self.on_request(keeper, |watcher| {
            history::checkpoint(&keeper.run, note, false, Some(watcher))
        })
    }

    /// Adds an agent's exported conversation to a checkpoint.
    pub(super) fn attach_conversation(
        &self,
        run: &Run,
        checkpoint: &str,
        export: &[u8],
    ) -> Result<()> {
        let history = History::of(run)?;
        history.store.attach(history.name(), checkpoint, CONVERSATION, export)?;
        self.announce();
        Ok(())
    }

    /// Waits for a sync that is under way, and starts none while the guard lives.
    pub(super) fn pause_sync(&self) -> MutexGuard<'_, bool> {
        lock(&self.may_sync)
    }

    /// Waits for a checkpoint or a sync that is under way, and starts no more.
    pub(super) fn close(&self) {
        *lock(&self.may_sync) = false;
        lock(&self.watcher).take();
        // The uploader wakes, and finds that the run is ending.
        self.announce();
    }

    /// Gives `work` the turn. What someone asked for is worth keeping, even if no file has changed.
    fn on_request<T>(
        &self,
        keeper: &Keeper,
        work: impl FnOnce(&mut Watcher) -> Result<T>,
    ) -> Result<T> {
        let mut watcher = lock(&self.watcher);
        let watcher = watcher.as_mut().ok_or_else(|| keeper.has_ended())?;
        if keeper.run.read(|entry| entry.progress.made_workspace) {
            keeper.run.update(|entry| entry.progress.made_workspace = false)?;
        }
        let result = work(watcher)?;
        self.announce();
        keeper.run.update(|_| {}).map(|()| result)
    }

    fn rewind(&self, keeper: &Keeper, id: &str) -> Result<Checkpoint> {
        let (run, _no_sync) = (&keeper.run, lock(&self.may_sync));
        let history = History::of(run)?;
        self.on_request(keeper, |watcher| {
            // Once the record names a checkpoint, a finisher looks for a rewind that was cut short.
            let message = format!("before the rewind to {id}");
            history::checkpoint(run, message.as_str().into(), true, Some(watcher))?;
            run.update(|_| {})?;

            let injected = injection::in_place(run)?;
            let rewound =
                history.rewind(id, Some(&injected), history::note_of(run, Note::default()));
            if history.store.needs_restore(history.name())? {
                // Nothing that the sandbox wrote from here on could be saved.
                keeper.tell(Happening::End(Ending::Stopped, Some(1)));
            }
            let rewound = rewound?;
            run.amend(|entry| entry.record.checkpoint = Some(rewound.id.clone()));
            let may_have_agent = run.request.job.agent.is_some() || lock(&keeper.job).is_taken;
            if !may_have_agent {
                let tell = |warning: &str| run.amend(|entry| entry.record.warn(warning));
                history.put_conversation_back(&rewound.id, &tell)?;
            }
            Ok(rewound)
        })
    }

    /// Takes a checkpoint if anything has changed.
    pub(super) fn take_due(&self, run: &Run, message: &str) -> Result<()> {
        let mut watcher = lock(&self.watcher);
        let Some(watcher) = watcher.as_mut().filter(|watcher| !watcher.is_quiet()) else {
            return Ok(());
        };
        let is_unnamed = run.request.sandbox.workspace.is_none();
        let is_first = run.read(|entry| entry.record.checkpoint.is_none());
        if is_unnamed && is_first && !run.request.has_git() && run.workspace.is_untouched(None) {
            return Ok(());
        }
        history::checkpoint(
            run,
            format!("{message} {}", run.id).as_str().into(),
            true,
            Some(watcher),
        )?;
        // A fresh clone may yet turn out untouched, and then need never leave the machine.
        if !(is_unnamed && is_first && run.request.has_git()) {
            self.announce();
        }
        run.update(|_| {})
    }

    fn announce(&self) {
        *lock(&self.has_news) = true;
        self.news_came.notify_one();
    }

    fn wait_for_news(&self) {
        let woken = self.news_came.wait_while(lock(&self.has_news), |has_news| !*has_news);
        *woken.unwrap_or_else(PoisonError::into_inner) = false;
    }
}

/// Called once, when the sandbox has gone live. It must return at once.
pub(super) fn start_background_work(keeper: &Arc<Keeper>) {
    keeper.spawn(|keeper| {
        repeat(&keeper, |checkpoints, is_first| {
            checkpoints.take_due(&keeper.run, if is_first { "start of run" } else { "during run" })
        });
    });
    if keeper.run.request.sandbox.store.is_some() {
        keeper.spawn(|keeper| upload_as_needed(&keeper));
    }
    if keeper.run.request.sandbox.sync.is_some() {
        keeper.spawn(|keeper| {
            repeat(&keeper, |checkpoints, _| match lock(&checkpoints.may_sync) {
                // What it brought in would be taken for the step's.
                _ if keeper.run.read(|entry| entry.progress.is_step_alone) => Ok(()),
                may_sync if *may_sync => history::sync::sync_setting(&keeper.run),
                _ => Ok(()),
            });
        });
    }
}

/// Runs `round` soon after the start, and then at each interval, for as long as the sandbox lives.
fn repeat(keeper: &Keeper, round: impl Fn(&Checkpoints, bool) -> Result<()>) {
    for count in 0u64.. {
        std::thread::sleep(if count == 0 { FIRST_DELAY } else { INTERVAL });
        let Ok(live) = keeper.live() else { return };
        let _ = round(&live.checkpoints, count == 0);
        release_free_memory();
    }
}

fn upload_as_needed(keeper: &Keeper) {
    let mut retry_after = None;
    while let Ok(live) = keeper.live() {
        match retry_after {
            Some(wait) => std::thread::sleep(wait),
            None => live.checkpoints.wait_for_news(),
        }
        let uploaded = keeper.live().and_then(|_| {
            history::upload(&keeper.run, &|_| {})?;
            // The record may now say that another machine came first.
            keeper.run.update(|_| {})
        });
        let longer = retry_after.map_or(FIRST_RETRY, |wait| LONGEST_RETRY.min(wait * 2));
        retry_after = uploaded.is_err().then_some(longer);
        release_free_memory();
    }
}

pub(super) fn serve(keeper: &Keeper, request: WorkspaceRequest) -> Result<Value> {
    let live = keeper.live()?;
    let checkpoints = &live.checkpoints;
    let answer = match request {
        WorkspaceRequest::Checkpoint { note, only_if_changed: false } => {
            to_value(checkpoints.take(keeper, note)?)
        }
        WorkspaceRequest::Checkpoint { note, .. } => {
            to_value(checkpoints.on_request(keeper, |watcher| {
                history::checkpoint(&keeper.run, note, true, Some(watcher))
            })?)
        }
        WorkspaceRequest::Rewind { id } => {
            byproducts::note_other_writer(&keeper.run)?;
            let rewound = checkpoints.rewind(keeper, &id)?;
            // That checkpoint may be from the middle of setup or a check.
            steps::end_step(keeper, &live)?;
            to_value(rewound)
        }
        WorkspaceRequest::Write => to_value(byproducts::note_other_writer(&keeper.run)?),
        WorkspaceRequest::Injected => to_value(injection::in_place(&keeper.run)?),
    };
    answer.cannot("encode the answer")
}
