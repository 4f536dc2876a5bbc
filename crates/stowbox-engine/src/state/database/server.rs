//! Queries on what a server keeps: tokens, idempotency keys and pending webhooks.

use jiff::Timestamp;
use stowbox_model::error::Result;
use stowbox_model::names::RunId;
use stowbox_model::record::Record;
use stowbox_model::server::token::Token;

use super::Database;
use crate::state::database::to_json;
use crate::state::value::{Row, params};

/// A webhook that has yet to be sent for a run.
#[derive(Clone)]
pub(crate) struct PendingWebhook {
    pub(crate) run: RunId,
    pub(crate) tries: u32,
    pub(crate) due_at: Timestamp,
    /// The webhook for the run's end has been sent, and the one for its delivery has not.
    pub(crate) is_end_sent: bool,
}

impl Database {
    /// Says whether the name was free.
    pub(crate) fn insert_token(&self, token: &Token, hash: &str) -> Result<bool> {
        let query =
            "INSERT INTO tokens (name, hash, row) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        Ok(self.execute(query, params![token.name, hash, to_json(token)?])? == 1)
    }

    pub(crate) fn tokens(&self) -> Result<Vec<Token>> {
        self.select("SELECT row FROM tokens ORDER BY name", params![])
    }

    pub(crate) fn token(&self, name: &str) -> Result<Option<Token>> {
        Ok(self.select("SELECT row FROM tokens WHERE name = $1", params![name])?.pop())
    }

    pub(crate) fn token_with_hash(&self, hash: &str) -> Result<Option<Token>> {
        Ok(self.select("SELECT row FROM tokens WHERE hash = $1", params![hash])?.pop())
    }

    pub(crate) fn delete_token(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE name = $1", params![name]).map(drop)
    }

    /// Gives the key to `run` unless it is taken, and returns the run and the request that it has now.
    pub(crate) fn claim_key(&self, key: &str, run: &RunId, asked: &str) -> Result<(RunId, String)> {
        let query =
            "INSERT INTO idempotency_keys (key, run, asked, created_at) VALUES ($1, $2, $3, $4)
                     ON CONFLICT (key) DO UPDATE SET key = $1 RETURNING run, asked";
        let rows = self.query(query, params![key, run, asked, Timestamp::now()])?;
        let row = rows.first().ok_or_else(|| crate::state::value::unexpected(0))?;
        Ok((row.get(0)?, row.get(1)?))
    }

    pub(crate) fn reuse_key(&self, key: &str, asked: &str) -> Result<()> {
        self.execute("UPDATE idempotency_keys SET asked = $1 WHERE key = $2", params![asked, key])
            .map(drop)
    }

    pub(crate) fn delete_keys_before(&self, time: Timestamp) -> Result<()> {
        self.execute("DELETE FROM idempotency_keys WHERE created_at < $1", params![time]).map(drop)
    }

    pub(crate) fn add_pending_webhook(&self, run: &RunId) -> Result<()> {
        let query =
            "INSERT INTO announcements (run, tries, due_at, has_told_of_end) VALUES ($1, 0, 0, 0)";
        self.execute(query, params![run]).map(drop)
    }

    /// Returns some of those that are due, with its record.
    pub(crate) fn due_webhooks(&self) -> Result<Vec<(PendingWebhook, Record)>> {
        let query = "SELECT record, thread, run, tries, webhook.due_at, has_told_of_end
                     FROM announcements AS webhook CROSS JOIN runs
                     WHERE runs.id = webhook.run AND webhook.due_at <= $1
                         AND (state = 'done' OR (state = 'undelivered' AND has_told_of_end = 0))
                     ORDER BY webhook.due_at LIMIT 100";
        let read = |row: &Row| {
            let (run, tries, due_at) = (row.get(2)?, row.get(3)?, row.get(4)?);
            Ok((
                PendingWebhook { run, tries, due_at, is_end_sent: row.get(5)? },
                self.record_in(row)?,
            ))
        };
        self.query(query, params![Timestamp::now()])?.iter().map(read).collect()
    }

    /// Says whether it was still as `old`.
    pub(crate) fn replace_pending_webhook(
        &self,
        old: &PendingWebhook,
        new: &PendingWebhook,
    ) -> Result<bool> {
        let query = "UPDATE announcements SET tries = $1, due_at = $2, has_told_of_end = $3
                     WHERE run = $4 AND due_at = $5";
        let values = params![new.tries, new.due_at, new.is_end_sent, old.run, old.due_at];
        Ok(self.execute(query, values)? == 1)
    }

    pub(crate) fn delete_pending_webhook(&self, run: &RunId) -> Result<()> {
        self.execute("DELETE FROM announcements WHERE run = $1", params![run]).map(drop)
    }
}
