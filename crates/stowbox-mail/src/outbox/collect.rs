//! Records the mail that an agent wrote in `/data/outbox/email`, for sending.
//!
//! A file's id is a hash of its name, mtime and content. A rewind and a fork keep all three, so
//! such a file is not sent twice, while the same text written again is a new mail.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_engine::mail::{Incoming, Outgoing, OutgoingState, Thread};
use stowbox_engine::workspaces::Entry;
use stowbox_engine::{Error, ErrorKind, Result};

use super::draft::Draft;
use super::{PendingMail, SHOWN_BYTES, WAITING, as_reply_to, new_outgoing};
use crate::read::{File, MAX_SUBJECT_BYTES, message_ids};
use crate::text::{one_line, truncate};
use crate::util::id_of;
use crate::worker::Worker;

/// Truncated JSON counts as still being written for this long after its last change.
const WRITING_TIME: Duration = Duration::from_secs(600);

/// A turn that has just ended.
#[derive(Clone, Copy)]
pub(crate) struct FinishedTurn<'a> {
    pub(crate) mail: &'a Incoming,
    pub(crate) began_at: Timestamp,
}

impl Worker<'_> {
    pub(crate) fn collect(&self, turn: Option<FinishedTurn>) -> Result<()> {
        let mut entries = self.skip_unreadable(self.workspace.list(WAITING))?.unwrap_or_default();
        entries.sort_by_key(|entry| entry.modified);
        for entry in &entries {
            let name = entry
                .name
                .to_str()
                .filter(|name| name.ends_with(".json") && !name.starts_with('.'));
            let Some(name) = name else { continue };
            if let Some(bytes) =
                self.skip_unreadable(self.read_if_unchanged(name, entry))?.flatten()
            {
                self.collect_file(name, entry, bytes, turn)?;
            }
        }
        Ok(())
    }

    /// Logs and skips permanent errors: an agent that breaks its outbox must not block its mail.
    fn skip_unreadable<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind == ErrorKind::Temporary => Err(error),
            other => Ok(self.log.warn_on_error(other)),
        }
    }

    /// Reads a file, or returns `None` if it changed meanwhile. An oversized file reads as empty.
    fn read_if_unchanged(&self, name: &str, entry: &Entry) -> Result<Option<Vec<u8>>> {
        let (path, limit) = (format!("{WAITING}/{name}"), self.mailbox.settings.max_size.0);
        let bytes = if entry.size > limit {
            Ok(Some(Vec::new()))
        } else {
            self.workspace.read(&path, limit)
        };
        if self.workspace.entry(&path)?.as_ref() == Some(entry) { bytes } else { Ok(None) }
    }

    fn collect_file(
        &self,
        name: &str,
        entry: &Entry,
        bytes: Vec<u8>,
        turn: Option<FinishedTurn>,
    ) -> Result<()> {
        let id = id_of(&[name.as_bytes(), &entry.modified.as_microsecond().to_le_bytes(), &bytes]);
        if let Some(known) = self.store.outgoing_of_anyone(&id)? {
            if known.state != OutgoingState::Waiting {
                self.log.warn_on_error(self.move_file(&known, &bytes));
            }
            return Ok(());
        }
        let limit = self.mailbox.settings.max_size;
        // The margin allows for mtimes, which come from a coarser clock.
        let is_of_turn =
            turn.is_some_and(|turn| entry.modified > turn.began_at - Duration::from_millis(50));
        let may_go_on = !is_of_turn && entry.modified > Timestamp::now() - WRITING_TIME;
        let draft = match Draft::parse(&bytes) {
            _ if entry.size > limit.0 => {
                Err(Error::invalid(format_args!("it is larger than the limit of {limit}")))
            }
            Ok(draft) if draft.has_status("draft") => return Ok(()),
            Err(error) if error.is_eof() && may_go_on => return Ok(()),
            parsed => parsed
                .map_err(|error| Error::invalid(format_args!("it is not a mail in JSON: {error}"))),
        };

        let mut mail = Outgoing {
            file: Some(name.into()),
            written_at: Some(entry.modified),
            cause: turn.map(|turn| turn.mail.id.clone()),
            thread: turn.and_then(|turn| turn.mail.thread.clone()),
            ..new_outgoing(&self.mailbox.account, id)
        };
        let parent_id =
            draft.as_ref().ok().and_then(|it| message_ids(it.in_reply_to.as_ref()?).pop());
        let parent = parent_id.map(|id| self.store.incoming_called(&id)).transpose()?.flatten();
        let fault = match draft.and_then(|draft| self.fill_in(&mail, &draft, parent.as_ref(), turn))
        {
            Ok(filled) => {
                mail = filled;
                self.reason_to_hold(&mail, name, entry)?
            }
            Err(error) => {
                mail.can_retry = false;
                Some(error.message)
            }
        };
        if let Some(fault) = fault {
            (self.log.warnings)(&format!("{WAITING}/{name} is not sent: {fault}"));
            (mail.state, mail.error) = (OutgoingState::Failed, Some(one_line(&fault, 1000)));
            mail.ended_at = Some(mail.created_at);
        }
        let record = || {
            if mail.thread.is_none() && mail.can_retry {
                mail.thread = Some(self.thread_for(&mail)?);
            }
            PendingMail { mail, draft: bytes }.enqueue(&self.store)
        };
        self.mailbox.effect("mail-collect", || self.store.durably(record))
    }

    /// Builds the mail from the draft, with defaults from the mail that it answers.
    fn fill_in(
        &self,
        mail: &Outgoing,
        draft: &Draft,
        parent: Option<&Incoming>,
        turn: Option<FinishedTurn>,
    ) -> Result<Outgoing> {
        let (to, cc, files) = (draft.to.addresses()?, draft.cc.addresses()?, draft.files()?);
        let is_for_sender = |mail: &&Incoming| to.is_empty() || to.contains(&mail.from);
        let parent = parent.or(turn.map(|turn| turn.mail).filter(is_for_sender));
        let mut mail = match parent {
            Some(parent) => as_reply_to(&self.mailbox.account, parent, mail.clone()),
            None => Outgoing {
                in_reply_to: draft.in_reply_to.as_ref().and_then(|text| message_ids(text).pop()),
                ..mail.clone()
            },
        };
        if mail.references.is_empty() {
            mail.references = message_ids(&draft.references.all().join(" "));
            mail.references
                .extend(mail.in_reply_to.clone().filter(|id| !mail.references.contains(id)));
        }
        let subject = draft.subject.as_ref().map(|subject| one_line(subject, MAX_SUBJECT_BYTES));
        mail.subject = subject.filter(|subject| !subject.is_empty()).unwrap_or(mail.subject);
        (mail.to, mail.cc) = (if to.is_empty() { mail.to } else { to }, cc);
        mail.body = truncate(draft.body.as_deref().unwrap_or_default(), SHOWN_BYTES).into();
        mail.attachments = files.iter().map(File::summary).collect();

        let faults = [
            (mail.to.is_empty(), "it has no `to`"),
            (draft.body.is_none() && files.is_empty(), "it has no `body`"),
            (!draft.bcc.addresses()?.is_empty(), "`bcc` is not supported"),
            (draft.has_status("sent"), "its `status` says that it has been sent"),
        ];
        match faults.iter().find(|(is_at_fault, _)| *is_at_fault) {
            Some((_, fault)) => Err(Error::invalid(fault)),
            None => Ok(mail),
        }
    }

    /// Returns the reason, if any, not to send a well-formed mail.
    fn reason_to_hold(&self, mail: &Outgoing, name: &str, entry: &Entry) -> Result<Option<String>> {
        for workspace in self.mailbox.lineage()? {
            if self.store.has_later_version(&workspace, name, entry.modified)? {
                return Ok(Some("it is an earlier draft of a mail that has been sent".into()));
            }
        }
        Ok(self.mailbox.account.check_recipients(mail).err().map(|error| error.message))
    }

    fn thread_for(&self, mail: &Outgoing) -> Result<String> {
        let thread = self.store.thread_of(mail.references.iter())?.unwrap_or_else(|| Thread {
            id: mail.id.clone(),
            subject: mail.subject.clone(),
            correspondent: mail.to.first().cloned().unwrap_or_default(),
            updated_at: mail.created_at,
            ..Thread::default()
        });
        self.store.save_thread(&thread).map(|()| thread.id)
    }
}
