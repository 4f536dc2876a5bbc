//! A checkpoint after each tool call, with the conversation as it was then.
//!
//! The agent waits in its hook while the files are saved. It writes the call's result to its
//! transcript only afterwards, so the conversation is attached to the checkpoint later.

use std::collections::HashSet;
use std::sync::Mutex;

use stowbox_agents::{AgentKind, HookCall, export_conversation};
use stowbox_files::Root;
use stowbox_snapshot::Note;
use stowbox_util::lock;

use crate::keeper::Keeper;
use crate::keeper::start::Live;
use crate::model::error::Result;
use crate::run::conversations::{self, Role};
use crate::run::handle::Run;
use crate::run::injection;

/// A call whose result has not come after this many later ones never will.
const MOST_WAITING: usize = 32;

#[derive(Default)]
pub(in crate::keeper) struct Timeline {
    turn: Mutex<Option<Turn>>,
    /// Checkpoints that wait for their conversation, oldest first.
    waiting: Mutex<Vec<Cut>>,
}

struct Turn {
    agent: AgentKind,
    prompt: String,
    session: Option<String>,
    /// An agent may report one call twice.
    reported: HashSet<String>,
    /// The main conversation's latest call, which is as far as a subagent's checkpoints can take it.
    latest_call: Option<String>,
    batch: Batch,
}

struct Cut {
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

    fn result_came(&mut self, id: &str) {
        if self.open.remove(id) && self.open.is_empty() {
            self.size = 0;
        }
    }

    /// Returns the name for a checkpoint, unless another call of the batch is still at work.
    fn ended(&mut self, summary: String, may_wait: bool) -> Option<String> {
        self.ended.push(summary);
        let is_last = !may_wait || self.open.len() <= 1 || self.ended.len() >= self.size;
        is_last.then(|| std::mem::take(self).ended.join("; "))
    }
}

impl Timeline {
    pub(super) fn begin(&self, agent: AgentKind, prompt: &str) {
        let (prompt, batch) = (prompt.to_owned(), Batch::default());
        *lock(&self.turn) = Some(Turn {
            agent,
            prompt,
            session: None,
            reported: HashSet::new(),
            latest_call: None,
            batch,
        });
    }

    pub(super) fn session(&self) -> Option<String> {
        lock(&self.turn).as_ref()?.session.clone()
    }

    /// Learns which conversation the turn belongs to, and writes its prompt there.
    pub(super) fn note_session(&self, run: &Run, session: &str) {
        let mut turn = lock(&self.turn);
        if let Some(turn) = turn.as_mut().filter(|turn| turn.session.is_none()) {
            turn.session = Some(session.to_owned());
            run.amend(|entry| {
                entry.record.session = Some(conversations::hash_of(session));
                entry.record.conversation_id = Some(conversations::id_of(session));
            });
            turn.say(run, Role::User, &turn.prompt);
        }
    }

    pub(super) fn say(&self, run: &Run, role: Role, text: &str) {
        lock(&self.turn).iter().for_each(|turn| turn.say(run, role, text));
    }

    pub(super) fn call_began(&self, id: &str) {
        lock(&self.turn).iter_mut().for_each(|turn| turn.batch.began(id));
    }

    pub(super) fn result_came(&self, id: &str) {
        lock(&self.turn).iter_mut().for_each(|turn| turn.batch.result_came(id));
    }

    /// Answers the agent's hook.
    pub(in crate::keeper) fn call_ended(
        &self,
        keeper: &Keeper,
        live: &Live,
        call: HookCall,
    ) -> Result<()> {
        // An agent on a terminal gives no events.
        self.note_session(&keeper.run, &call.session);
        let mut guard = lock(&self.turn);
        let Some(turn) = guard.as_mut() else { return Ok(()) };
        if !turn.reported.insert(call.call.clone()) {
            return Ok(());
        }
        if !call.nested {
            turn.latest_call = Some(call.call.clone());
        }
        let Some(message) = turn.batch.ended(call.summary, !call.nested) else { return Ok(()) };
        let (agent, cut_at) = (turn.agent, turn.latest_call.clone());
        drop(guard);

        let message = live.masker.mask(&message).chars().take(500).collect();
        let labels =
            [("tool_call".into(), call.call), ("run".into(), keeper.run.id.to_string())].into();
        let checkpoint =
            live.checkpoints.take(keeper, Note { message, labels }).inspect_err(|error| {
                keeper.run.amend(|entry| {
                    entry.record.warn(format_args!("a tool call got no checkpoint: {error}"))
                });
            })?;
        let mut waiting = lock(&self.waiting);
        waiting.extend(cut_at.map(|cut_at| Cut {
            checkpoint: checkpoint.id,
            agent,
            session: call.session,
            call: cut_at,
        }));
        let excess = waiting.len().saturating_sub(MOST_WAITING);
        waiting.drain(..excess);
        Ok(())
    }

    /// Attaches each conversation that the agent has written far enough.
    pub(in crate::keeper) fn attach_conversations(&self, keeper: &Keeper, live: &Live) {
        let run = &keeper.run;
        let attach = |cut: &Cut| -> Result<bool> {
            let home = injection::open(run, Root::Home)?;
            let Some(export) =
                export_conversation(cut.agent, &home, &cut.session, Some(&cut.call))?
            else {
                return Ok(false);
            };
            live.checkpoints.attach_conversation(run, &cut.checkpoint, &export).map(|()| true)
        };
        // A transcript that is being written may not read; the next try is soon.
        lock(&self.waiting)
            .retain(|cut| run.request.sandbox.home.is_none() && !attach(cut).unwrap_or(false));
    }
}

impl Turn {
    fn say(&self, run: &Run, role: Role, text: &str) {
        let Some(session) = &self.session else { return };
        if let Err(error) = conversations::append(
            &run.workspace.folder(Root::Data),
            self.agent,
            session,
            role,
            text,
        ) {
            run.amend(|entry| {
                entry
                    .record
                    .warn(format_args!("the conversation is not in /data/sessions: {error}"))
            });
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
        batch.result_came("a");
        assert_eq!(batch.ended("B".into(), true), None);
        assert_eq!(batch.ended("C".into(), true).as_deref(), Some("A; B; C"));
    }

    #[test]
    fn late_events_and_a_call_that_never_ends_cost_no_later_checkpoint() {
        let mut batch = Batch::default();
        assert!(batch.ended("before its event".into(), true).is_some());
        batch.began("late");
        batch.result_came("late");
        batch.began("background");
        batch.began("a");
        assert_eq!(batch.ended("A".into(), true), None);
        batch.result_came("a");
        batch.began("b");
        assert_eq!(batch.ended("B".into(), true).as_deref(), Some("A; B"));
        batch.began("c");
        assert_eq!(batch.ended("C".into(), true).as_deref(), Some("C"));
    }
}
