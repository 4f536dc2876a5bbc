//! Queries on the mail that has come.

use jiff::Timestamp;
use stowbox_model::error::Result;
use stowbox_model::mail::records::{Incoming, IncomingState};
use stowbox_model::page::{Page, Paging};

use super::{MailStore, cursor};
use crate::state::database::{params, to_json};

/// What a rate limit counts mails by.
#[derive(Clone, Copy)]
pub enum RateKey<'a> {
    /// The sender's address.
    Sender(&'a str),
    /// The thread's id.
    Thread(&'a str),
}

impl MailStore {
    /// Adds a mail, or replaces it.
    pub fn save_incoming(&self, mail: &Incoming) -> Result<()> {
        let query = "INSERT INTO mail_incoming (id, agent, thread, message_id, sender, state, created_at, row)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
                     ON CONFLICT (id) DO UPDATE SET thread = $3, state = $6, created_at = $7, row = $8";
        let Incoming { id, thread, message_id, from, created_at, .. } = mail;
        let (state, row) = (mail.state.to_string(), to_json(mail)?);
        self.write(query, params![id, self.agent, thread, message_id, from, state, created_at, row])
    }

    /// Returns one mail.
    pub fn incoming(&self, id: &str) -> Result<Incoming> {
        self.one("mail_incoming", "incoming mail", id)
    }

    /// Returns the mails in `state`, or all, newest first.
    pub fn inbox(&self, state: Option<IncomingState>, paging: &Paging) -> Result<Page<Incoming>> {
        let found = self.newest("mail_incoming", state, paging)?;
        paging.first_of(found, |mail: &Incoming| cursor(mail.created_at, &mail.id))
    }

    /// Returns the mails of a thread, oldest first.
    pub fn incoming_of(&self, thread: &str) -> Result<Vec<Incoming>> {
        self.oldest("mail_incoming", "thread = $2", thread)
    }

    /// Returns the mail that the agent is working on, or else the one that has waited longest.
    pub fn next_incoming(&self) -> Result<Option<Incoming>> {
        let query =
            "SELECT row FROM mail_incoming WHERE agent = $1 AND state IN ('running', 'waiting')
                     ORDER BY state, created_at, id LIMIT 1";
        Ok(self.database.select(query, params![self.agent])?.pop())
    }

    /// Returns the mail of a thread that has this `Message-ID`.
    pub fn incoming_called(&self, message_id: &str) -> Result<Option<Incoming>> {
        let condition = "message_id = $2 AND thread IS NOT NULL";
        Ok(self.oldest("mail_incoming", condition, message_id)?.pop())
    }

    /// If `count` mails of a sender or a thread have been accepted since `time`, returns the id of
    /// the first.
    pub fn limit_of(&self, key: RateKey, time: Timestamp, count: u32) -> Result<Option<String>> {
        let (column, value) = match key {
            RateKey::Sender(address) => ("sender", address),
            RateKey::Thread(id) => ("thread", id),
        };
        let query = format!(
            "SELECT id FROM mail_incoming
             WHERE agent = $1 AND {column} = $2 AND created_at > $3 AND state NOT IN ('ignored', 'limited')
             ORDER BY created_at DESC LIMIT 1 OFFSET $4"
        );
        let skipped = count.saturating_sub(1);
        Ok(self.database.column(&query, params![self.agent, value, time, skipped])?.pop())
    }
}
