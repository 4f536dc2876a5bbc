//! Stores one agent's mail.

mod incoming;
mod outgoing;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stowbox_model::error::{Error, Result};
use stowbox_model::mail::records::Thread;
use stowbox_model::names::WorkspaceName;
use stowbox_model::page::{Page, Paging};

pub use incoming::RateKey;

use crate::state::database::{Database, params, to_json};
use crate::state::value::Params;

/// One agent's mail, in the state database.
pub struct MailStore {
    pub(super) database: Database,
    pub(super) agent: WorkspaceName,
}

/// How far an IMAP folder has been read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImapPosition {
    /// The server, user, folder and `UIDVALIDITY` under which `uid` means something.
    pub folder: String,
    /// Every mail up to this one has been dealt with, or is pending.
    pub uid: u32,
    /// The mails that are yet to be stored.
    pub pending: BTreeSet<u32>,
}

impl MailStore {
    /// Commits all that `work` does, or none of it, so that it survives a power cut.
    pub fn durably<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = self.database.atomically(|_| work())?;
        self.database.flush().map(|()| result)
    }

    /// Stores a mail as it came, or as its JSON was written, unless it is there.
    pub fn add_content(&self, mail: &str, content: &[u8]) -> Result<()> {
        let query = "INSERT INTO mail_contents (mail, agent, created_at, content)
                     VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        self.write(query, params![mail, self.agent, Timestamp::now(), content])
    }

    /// Returns that, while it is kept.
    pub fn content(&self, mail: &str) -> Result<Option<Vec<u8>>> {
        let query = "SELECT content FROM mail_contents WHERE mail = $1";
        Ok(self.database.column(query, params![mail])?.pop())
    }

    /// Deletes the contents of the mails that are older than `time` and done with, and all record
    /// of those that were ignored.
    pub fn forget_before(&self, time: Timestamp) -> Result<()> {
        let queries = [
            "DELETE FROM mail_contents WHERE agent = $1 AND created_at < $2 AND mail NOT IN (
                 SELECT id FROM mail_incoming WHERE agent = $1 AND state IN ('waiting', 'running')
                 UNION
                 SELECT id FROM mail_outgoing WHERE agent = $1 AND (state = 'waiting' OR to_file = 1))",
            "DELETE FROM mail_incoming WHERE agent = $1 AND state = 'ignored' AND created_at < $2",
        ];
        let run = |query| self.write(query, params![self.agent, time]);
        queries.into_iter().try_for_each(run)
    }

    /// Returns one thread.
    pub fn thread(&self, id: &str) -> Result<Thread> {
        self.one("mail_threads", "thread", id)
    }

    /// Returns threads, the one with the latest mail first.
    pub fn threads(&self, paging: &Paging) -> Result<Page<Thread>> {
        let query = "SELECT row FROM mail_threads WHERE agent = $1 AND (updated_at, id) < ($2, $3)
                     ORDER BY updated_at DESC, id DESC LIMIT $4";
        let (time, id) = before(paging)?;
        let found =
            self.database.select(query, params![self.agent, time, id, paging.size()? + 1])?;
        paging.first_of(found, |thread: &Thread| cursor(thread.updated_at, &thread.id))
    }

    /// Adds a thread, or replaces it.
    pub fn save_thread(&self, thread: &Thread) -> Result<()> {
        let query = "INSERT INTO mail_threads (id, agent, updated_at, row) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (id) DO UPDATE SET updated_at = $3, row = $4";
        self.write(query, params![thread.id, self.agent, thread.updated_at, to_json(thread)?])
    }

    /// Returns the thread of the last of these mails that is known, whether it came or went.
    pub fn thread_of<'a>(
        &self,
        message_ids: impl DoubleEndedIterator<Item = &'a String>,
    ) -> Result<Option<Thread>> {
        let query = "SELECT row FROM mail_threads WHERE id IN (
                         SELECT thread FROM mail_incoming WHERE agent = $1 AND message_id = $2
                         UNION SELECT thread FROM mail_outgoing WHERE agent = $1 AND message_id = $2)";
        let find =
            |id| self.database.select(query, params![self.agent, id]).map(|mut all| all.pop());
        message_ids.rev().find_map(|id| find(id).transpose()).transpose()
    }

    /// Returns how far its IMAP folder has been read.
    pub fn position(&self) -> Result<Option<ImapPosition>> {
        let query = "SELECT row FROM mail_positions WHERE agent = $1";
        Ok(self.database.select(query, params![self.agent])?.pop())
    }

    /// Notes how far its IMAP folder has been read.
    pub fn save_position(&self, position: &ImapPosition) -> Result<()> {
        let query = "INSERT INTO mail_positions (agent, row) VALUES ($1, $2)
                     ON CONFLICT (agent) DO UPDATE SET row = $2";
        self.write(query, params![self.agent, to_json(position)?])
    }

    fn write(&self, query: &str, params: Params) -> Result<()> {
        self.database.execute(query, params).map(drop)
    }

    fn one<T: DeserializeOwned>(&self, table: &str, noun: &str, id: &str) -> Result<T> {
        let query = format!("SELECT row FROM {table} WHERE agent = $1 AND id = $2");
        let found = self.database.select(&query, params![self.agent, id])?.pop();
        found.ok_or_else(|| Error::not_found(format_args!("{} has no {noun} {id}", self.agent)))
    }

    /// Returns the mails of a table, newest first, and one more than the page holds.
    fn newest<T: DeserializeOwned>(
        &self,
        table: &str,
        state: Option<impl ToString>,
        paging: &Paging,
    ) -> Result<Vec<T>> {
        let query = format!(
            "SELECT row FROM {table}
             WHERE agent = $1 AND (state = $2 OR $2 IS NULL) AND (created_at, id) < ($3, $4)
             ORDER BY created_at DESC, id DESC LIMIT $5"
        );
        let (time, id) = before(paging)?;
        let state = state.map(|state| state.to_string());
        self.database.select(&query, params![self.agent, state, time, id, paging.size()? + 1])
    }

    /// Returns the mails of a table that meet `condition`, in which `$2` is `value`, oldest first.
    fn oldest<T: DeserializeOwned>(
        &self,
        table: &str,
        condition: &str,
        value: &str,
    ) -> Result<Vec<T>> {
        let query = format!(
            "SELECT row FROM {table} WHERE agent = $1 AND {condition} ORDER BY created_at, id"
        );
        self.database.select(&query, params![self.agent, value])
    }
}

fn cursor(time: Timestamp, id: &str) -> String {
    format!("{}-{id}", time.as_microsecond())
}

/// Returns the time and the id that all on a page are before.
fn before(paging: &Paging) -> Result<(i64, &str)> {
    let Some(text) = &paging.cursor else { return Ok((i64::MAX, "")) };
    text.split_once('-')
        .and_then(|(time, id)| Some((time.parse().ok()?, id)))
        .ok_or_else(|| Error::invalid("the cursor is not the `next` of a page of mail"))
}
