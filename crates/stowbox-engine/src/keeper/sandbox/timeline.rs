//! A checkpoint after each tool call, with the conversation as it was then.
//!
//! The agent waits in its hook while the files are saved. It writes the call's result to its
//! transcript only afterwards, so the conversation is attached to the checkpoint later.

use std::collections::HashSet;
use std::sync::Mutex;

use stowbox_agents::{AgentKind, HookCall, export_conversation};
use stowbox_egress::Masker;
use stowbox_files::Root;
use stowbox_model::error::Result;
use stowbox_snapshot::Note;
use stowbox_util::lock;

use super::checkpoints::Checkpoints;
use crate::run::conversations::{self, MessageRole};
use crate::run::handle::Run;
use crate::run::history::{CONVERSATION, History};
use crate::run::injection;

/// A call whose result has not come after this many later ones never will.
const MAX_WAITING: usize = 32;

#[derive(Default)]
pub(crate) struct Timeline {
    turn: Mutex<Option<TurnState>>,
    /// Checkpoints that wait for their conversation, oldest first.
    waiting: Mutex<Vec<PendingExport>>,
}

struct TurnState {
    agent: AgentKind,
    prompt: String,
    session: Option<String>,
    /// An agent may report one call twice.
    reported: HashSet<String>,
    /// The main conversation's latest call, which is as far as a subagent's checkpoints can take it.
    latest_call: Option<String>,
    batch: Batch,
}

struct PendingExport {
    checkpoint: String,
    agent: AgentKind,
    session: String,
    call: String,
}

/// The calls that are running together, as far as the agent's events tell. They share a checkpoint.
#[derive(Default)]
struct Batch {
    size: usize,
    open: HashSet<String>,
    /// What those of them that have ended did.
    ended: Vec<String>,
}

impl Batch {
    fn began(&mut self, id: &str) {
        if !self.ended.is_empty() {
            // The agent has moved on, so what is still open runs in the background.
            (self.size, self.open) = (self.ended.len(), HashSet::new());
        }
        self.size += usize::from(self.open.insert(id.to_owned()));
    }

    fn result_received(&mut self, id: &str) {
        if self.open.remove(id) && self.open.is_empty() {
            self.size = 0;
        }
    }

    /// Returns the name for a checkpoint, unless another call of the batch is still running.
    fn ended(&mut self, summary: String, may_wait: bool) -> Option<String> {
        self.ended.push(summary);
        let is_last = !may_wait || self.open.len() <= 1 || self.ended.len() >= self.size;
        is_last.then(|| std::mem::take(self).ended.join("; "))
    }
}

impl Timeline {
    pub(crate) fn begin(&self, agent: AgentKind, prompt: &str) {
        let (prompt, reported, batch) = (prompt.to_owned(), HashSet::new(), Batch::default());
        let turn = TurnState { agent, prompt, session: None, reported, latest_call: None, batch };
        *lock(&self.turn) = Some(turn);
    }

    pub(crate) fn session(&self) -> Option<String> {
        lock(&self.turn).as_ref()?.session.clone()
    }

    /// Learns which conversation the turn belongs to, and writes its prompt there.
    pub(crate) fn note_session(&self, run: &Run, session: &str) {
        let mut turn = lock(&self.turn);
        if let Some(turn) = turn.as_mut().filter(|turn| turn.session.is_none()) {
            turn.session = Some(session.to_owned());
            run.amend(|entry| {
                entry.record.session = Some(conversations::hash_of(session));
                entry.record.conversation_id = Some(conversations::id_of(session));
            });
            turn.record_message(run, MessageRole::User, &turn.prompt);
        }
    }

    pub(crate) fn record_message(&self, run: &Run, role: MessageRole, text: &str) {
        lock(&self.turn).iter().for_each(|turn| turn.record_message(run, role, text));
    }

    pub(crate) fn call_began(&self, id: &str) {
        lock(&self.turn).iter_mut().for_each(|turn| turn.batch.began(id));
    }

    pub(crate) fn result_received(&self, id: &str) {
        lock(&self.turn).iter_mut().for_each(|turn| turn.batch.result_received(id));
    }

    /// Answers the agent's hook.
    pub(crate) fn call_ended(
        &self,
        run: &Run,
        masker: &Masker,
        checkpoints: &Checkpoints,
        call: HookCall,
    ) -> Result<()> {
        // An agent on a terminal gives no events.
        self.note_session(run, &call.session);
        let mut guard = lock(&self.turn);
        let Some(turn) = guard.as_mut() else { return Ok(()) };
        if !turn.reported.insert(call.call.clone()) {
            return Ok(());
        }
        if !call.nested {
            turn.latest_call = Some(call.call.clone());
        }
        let Some(message) = turn.batch.ended(call.summary, !call.nested) else { return Ok(()) };
        let (agent, last_call) = (turn.agent, turn.latest_call.clone());
        drop(guard);

        let message = masker.mask(&message).chars().take(500).collect();
        let labels = [("tool_call".into(), call.call), ("run".into(), run.id.to_string())].into();
        let checkpoint =
            checkpoints.take(run, Note { message, labels }, false).inspect_err(|error| {
                run.warn(format_args!("a tool call got no checkpoint: {error}"));
            })?;
        let mut waiting = lock(&self.waiting);
        let (checkpoint, session) = (checkpoint.id, call.session);
        waiting.extend(last_call.map(|call| PendingExport { checkpoint, agent, session, call }));
        let excess = waiting.len().saturating_sub(MAX_WAITING);
        waiting.drain(..excess);
        Ok(())
    }

    /// Attaches each conversation that the agent has written far enough.
    pub(crate) fn attach_conversations(&self, run: &Run, checkpoints: &Checkpoints) {
        let attach = |pending: &PendingExport| -> Result<bool> {
            let PendingExport { checkpoint, agent, session, call } = pending;
            let home = injection::open(run, Root::Home)?;
            let export = export_conversation(*agent, &home, session, Some(call))?;
            let Some(export) = export else { return Ok(false) };
            let history = History::of(run)?;
            history.store.attach(history.name(), checkpoint, CONVERSATION, &export)?;
            checkpoints.request_upload();
            Ok(true)
        };
        // A transcript that is being written may not read; the next try is soon.
        lock(&self.waiting).retain(|pending| {
            run.request.sandbox.home.is_none() && !attach(pending).unwrap_or(false)
        });
    }
}

impl TurnState {
    fn record_message(&self, run: &Run, role: MessageRole, text: &str) {
        let Some(session) = &self.session else { return };
        let data = &run.workspace.folder(Root::Data);
        if let Err(error) = conversations::append(data, self.agent, session, role, text) {
            run.warn(format_args!("the conversation is not in /data/sessions: {error}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_run_together_share_the_last_ones_checkpoint() {
        let mut batch = Batch::default();
        ["a", "b", "c"].into_iter().for_each(|id| batch.began(id));
        assert_eq!(batch.ended("A".into(), true), None);
        batch.result_received("a");
        assert_eq!(batch.ended("B".into(), true), None);
        assert_eq!(batch.ended("C".into(), true).as_deref(), Some("A; B; C"));
    }

    #[test]
    fn late_events_and_a_call_that_never_ends_cost_no_later_checkpoint() {
        let mut batch = Batch::default();
        assert!(batch.ended("before its event".into(), true).is_some());
        batch.began("late");
        batch.result_received("late");
        batch.began("background");
        batch.began("a");
        assert_eq!(batch.ended("A".into(), true), None);
        batch.result_received("a");
        batch.began("b");
        assert_eq!(batch.ended("B".into(), true).as_deref(), Some("A; B"));
        batch.began("c");
        assert_eq!(batch.ended("C".into(), true).as_deref(), Some("C"));
    }
}
