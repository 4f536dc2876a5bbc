//! Moves outbox files to `sent/` or `failed/`, for the agent to see. The mail store is
//! authoritative.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use stowbox_engine::Result;
use stowbox_engine::mail::{Mailbox, Outgoing, OutgoingState};
use stowbox_util::text::decode_lossy;

use super::{FAILED, SENT, WAITING};
use crate::log::Log;
use crate::text::truncate;
use crate::worker::Worker;
use crate::workspace_files::WorkspaceFiles;

impl Worker<'_> {
    pub(crate) fn move_finished(&self) -> Result<()> {
        for mail in self.store.unfiled()? {
            let draft = self.store.content(&mail.id)?.unwrap_or_default();
            if self.log.warn_on_error(self.move_file(&mail, &draft)).is_some() {
                self.store.mark_filed(&mail)?;
            }
        }
        Ok(())
    }

    /// Moves the file of a sent or failed mail. This is idempotent.
    pub(super) fn move_file(&self, mail: &Outgoing, draft: &[u8]) -> Result<()> {
        let name = mail.file.as_deref().unwrap_or_default();
        let is_sent = mail.state == OutgoingState::Sent;
        let (target, _) = self.path_in(if is_sent { SENT } else { FAILED }, name, &mail.id)?;

        let mut stale = Vec::new();
        let source = format!("{WAITING}/{name}");
        let micros = |time: Timestamp| time.as_microsecond();
        // The mtime is compared, since the agent may have reused the name.
        if self.workspace.entry(&source)?.map(|entry| micros(entry.modified))
            == mail.written_at.map(micros)
        {
            stale.push(source);
        }
        if is_sent && let (failed_copy, true) = self.path_in(FAILED, name, &mail.id)? {
            stale.push(failed_copy);
        }
        let text = format!("{:#}\n", with_outcome(mail, draft));
        self.mailbox
            .effect("mail-file", || self.workspace.change(&[(&target, text.as_bytes())], &stale))
    }

    /// Returns a mail's path in `folder`, and whether it is there. No other mail's file is
    /// replaced.
    fn path_in(&self, folder: &str, name: &str, id: &str) -> Result<(String, bool)> {
        #[derive(Deserialize)]
        struct Filed {
            id: String,
        }
        let numbered =
            format!("{folder}/{}-{id}.json", truncate(name.trim_end_matches(".json"), 200));
        if self.workspace.entry(&numbered)?.is_some() {
            return Ok((numbered, true));
        }
        let plain = format!("{folder}/{name}");
        Ok(match self.workspace.read(&plain, 2 * self.mailbox.settings.max_size.0) {
            Ok(None) => (plain, false),
            Ok(Some(bytes))
                if serde_json::from_slice(&bytes).is_ok_and(|it: Filed| it.id == id) =>
            {
                (plain, true)
            }
            _ => (numbered, false),
        })
    }
}

/// Deletes the files and records that are older than `mail.keep`.
pub(crate) fn prune(mailbox: &Mailbox, log: Log) -> Result<()> {
    let Ok(limit) = Timestamp::now().checked_sub(mailbox.settings.keep) else { return Ok(()) };
    let (workspace, mut old) = (WorkspaceFiles::new(mailbox, log), Vec::new());
    for folder in [SENT, FAILED] {
        let entries = log.warn_on_error(workspace.list(folder)).unwrap_or_default();
        let names =
            entries.iter().filter(|it| it.modified < limit).filter_map(|it| it.name.to_str());
        old.extend(names.map(|name| format!("{folder}/{name}")));
    }
    old.chunks(1000).try_for_each(|some| workspace.change(&[], some))?;
    mailbox.store()?.forget_before(limit)
}

/// Returns the agent's JSON with the outcome added. Invalid JSON is kept as text.
fn with_outcome(mail: &Outgoing, draft: &[u8]) -> Value {
    let text = decode_lossy(draft);
    let mut fields: Map<String, Value> = serde_json::from_str(&text)
        .unwrap_or_else(|_| Map::from_iter([("original".into(), text.as_ref().into())]));
    fields.retain(|name, _| !["error", "failed_at"].contains(&name.as_str()));
    let outcome = match mail.state {
        OutgoingState::Sent => vec![
            ("sent_at", json!(mail.ended_at)),
            ("message_id", json!(mail.message_id)),
            ("resend_id", json!(mail.resend_id)),
        ],
        _ => vec![("error", json!(mail.error)), ("failed_at", json!(mail.ended_at))],
    };
    let all = [("id", json!(mail.id)), ("status", json!(mail.state))].into_iter().chain(outcome);
    fields.extend(
        all.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)),
    );
    fields.into()
}
