//! Answers a client's requests about the workspace: checkpoints, rewinds and injected files.

use serde_json::to_value;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::protocol::{Reply, WorkspaceRequest};
use stowbox_model::record::Ending;
use stowbox_snapshot::{Checkpoint, Note};
use stowbox_util::lock;

use crate::keeper::client::Client;
use crate::keeper::event::KeeperEvent;
use crate::keeper::sandbox::checkpoints::Checkpoints;
use crate::keeper::shared::Keeper;
use crate::keeper::steps;
use crate::run::history::{self, History};
use crate::run::{byproducts, injection};

pub(super) fn serve(keeper: &Keeper, client: &Client, request: WorkspaceRequest) -> Result<()> {
    let running = keeper.running()?;
    let checkpoints = &running.checkpoints;
    let answer = match request {
        WorkspaceRequest::Checkpoint { note, only_if_changed } => {
            to_value(checkpoints.take(&keeper.run, note, only_if_changed)?)
        }
        WorkspaceRequest::Rewind { id } => {
            byproducts::note_other_writer(&keeper.run)?;
            let rewound = rewind(keeper, checkpoints, &id)?;
            steps::note_rewind(keeper, &running)?;
            to_value(rewound)
        }
        WorkspaceRequest::Write => to_value(byproducts::note_other_writer(&keeper.run)?),
        WorkspaceRequest::Injected => to_value(injection::current(&keeper.run)?),
    };
    client.send(&Reply::Value(answer.cannot("encode the answer")?));
    Ok(())
}

fn rewind(keeper: &Keeper, checkpoints: &Checkpoints, id: &str) -> Result<Checkpoint> {
    let (run, _no_sync) = (&keeper.run, checkpoints.pause_sync());
    let history = History::of(run)?;
    checkpoints.under_lock(run, |watcher| {
        // Once the record names a checkpoint, a finisher looks for an interrupted rewind.
        let message = format!("before the rewind to {id}");
        history::checkpoint(run, message.as_str().into(), true, Some(watcher))?;
        run.update(|_| {})?;

        let injected = injection::current(run)?;
        let rewound = history.rewind(id, Some(&injected), history::note_of(run, Note::default()));
        if history.store.needs_restore(history.name())? {
            // Nothing that the sandbox wrote from here on could be saved.
            keeper.notify(KeeperEvent::End(Ending::Stopped, Some(1)));
        }
        let rewound = rewound?;
        run.amend(|entry| entry.record.checkpoint = Some(rewound.id.clone()));
        let may_have_agent = run.request.job.agent.is_some() || lock(&keeper.job).has_task;
        if !may_have_agent {
            history.put_conversation_back(&rewound.id, &|warning| run.warn(warning))?;
        }
        Ok(rewound)
    })
}
