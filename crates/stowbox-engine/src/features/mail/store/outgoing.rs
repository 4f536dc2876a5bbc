//! Queries on the mail that is to go, or has gone.

use jiff::Timestamp;
use stowbox_model::error::Result;
use stowbox_model::mail::records::{Outgoing, OutgoingState};
use stowbox_model::names::WorkspaceName;
use stowbox_model::page::{Page, Paging};

use super::{MailStore, cursor};
use crate::state::database::{params, to_json};
use crate::state::value::Params;

impl MailStore {
    /// Adds a mail, or replaces it unless it has been sent.
    pub fn save_outgoing(&self, mail: &Outgoing) -> Result<()> {
        let query = "INSERT INTO mail_outgoing
                         (id, agent, thread, message_id, file, written_at, state, to_file, to_tell, created_at, row, cause)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
                     ON CONFLICT (id) DO UPDATE
                     SET message_id = $4, state = $7, to_file = $8, to_tell = $9, row = $11
                     WHERE mail_outgoing.state <> 'sent'";
        let Outgoing { id, thread, message_id, file, written_at, created_at, cause, .. } = mail;
        let to_file = file.is_some() && mail.state != OutgoingState::Waiting;
        let to_tell = file.is_some() && mail.state == OutgoingState::Failed;
        let (agent, state, row) = (&self.agent, mail.state.to_string(), to_json(mail)?);
        let values: Params = params![
            id, agent, thread, message_id, file, written_at, state, to_file, to_tell, created_at,
            row, cause
        ];
        self.write(query, values)
    }

    /// Returns one mail.
    pub fn outgoing(&self, id: &str) -> Result<Outgoing> {
        self.one("mail_outgoing", "outgoing mail", id)
    }

    /// Returns a mail of any agent, since a fork holds the files of its source.
    pub fn outgoing_of_anyone(&self, id: &str) -> Result<Option<Outgoing>> {
        Ok(self.database.select("SELECT row FROM mail_outgoing WHERE id = $1", params![id])?.pop())
    }

    /// Returns the mails in `state`, or all, newest first.
    pub fn outbox(&self, state: Option<OutgoingState>, paging: &Paging) -> Result<Page<Outgoing>> {
        let found = self.newest("mail_outgoing", state, paging)?;
        paging.first_of(found, |mail: &Outgoing| cursor(mail.created_at, &mail.id))
    }

    /// Returns the mails of a thread, oldest first.
    pub fn outgoing_of(&self, thread: &str) -> Result<Vec<Outgoing>> {
        self.oldest("mail_outgoing", "thread = $2", thread)
    }

    /// Returns the mails that no server has taken yet, oldest first.
    pub fn unsent(&self) -> Result<Vec<Outgoing>> {
        self.oldest("mail_outgoing", "state = $2", "waiting")
    }

    /// Returns the mails that have ended, and whose files have not been moved.
    pub fn unfiled(&self) -> Result<Vec<Outgoing>> {
        self.oldest("mail_outgoing", "to_file = 1 AND state <> $2", "waiting")
    }

    /// Notes that a mail's file is where it belongs.
    pub fn mark_filed(&self, mail: &Outgoing) -> Result<()> {
        let query = "UPDATE mail_outgoing SET to_file = 0 WHERE id = $1 AND state = $2";
        self.write(query, params![mail.id, mail.state.to_string()])
    }

    /// Returns the agent's files that failed, and that it has not been told of.
    pub fn untold_failures(&self) -> Result<Vec<Outgoing>> {
        self.oldest("mail_outgoing", "to_tell = 1 AND state = $2", "failed")
    }

    /// Notes that the agent has been told of a failure.
    pub fn mark_told(&self, id: &str) -> Result<()> {
        let query = "UPDATE mail_outgoing SET to_tell = 0 WHERE id = $1";
        self.write(query, params![id])
    }

    /// Returns the mails that were written in the turn of an incoming one, oldest first.
    pub fn caused_by(&self, incoming: &str) -> Result<Vec<Outgoing>> {
        self.oldest("mail_outgoing", "cause = $2", incoming)
    }

    /// Says whether `agent` has sent, or is sending, a `file` of that name that was written after
    /// `time`.
    pub fn has_later_version(
        &self,
        agent: &WorkspaceName,
        file: &str,
        time: Timestamp,
    ) -> Result<bool> {
        let query = "SELECT count(*) FROM mail_outgoing
                     WHERE agent = $1 AND file = $2 AND written_at > $3 AND state <> 'failed'";
        Ok(self.database.scalar::<u32>(query, params![agent, file, time])? > 0)
    }
}
