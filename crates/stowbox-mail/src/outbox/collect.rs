//! Puts the files of `/data/outbox/email` on record.
//!
//! A file's id comes from its name, its time and its content. A rewind and a fork keep all three, so
//! the ledger knows such a file again, while the same words written anew are a new mail.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_engine::mail::{Incoming, Outgoing, OutgoingState, Thread};
use stowbox_engine::workspaces::Entry;
use stowbox_engine::{Error, ErrorKind, Result};

use super::draft::Draft;
use super::{Letter, SHOWN_BYTES, WAITING, answering, blank};
use crate::clerk::Clerk;
use crate::read::{File, LONGEST_SUBJECT, message_ids};
use crate::{cut, id_of, one_line};

/// A file that breaks off is taken to be still in the writing for this long after its last change.
const WRITING_TIME: Duration = Duration::from_secs(600);

/// A turn that has just ended.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'a> {
    pub(crate) mail: &'a Incoming,
    pub(crate) began_at: Timestamp,
}

impl Clerk<'_> {
    pub(crate) fn collect(&self, turn: Option<Turn>) -> Result<()> {
        let mut entries = self.past_spoilt(self.desk.list(WAITING))?.unwrap_or_default();
        entries.sort_by_key(|entry| entry.modified);
        for entry in &entries {
            let name = entry
                .name
                .to_str()
                .filter(|name| name.ends_with(".json") && !name.starts_with('.'));
            let Some(name) = name else { continue };
            if let Some(bytes) = self.past_spoilt(self.read_settled(name, entry))?.flatten() {
                self.collect_file(name, entry, bytes, turn)?;
            }
        }
        Ok(())
    }

    /// An agent can spoil its folders, which must not stop its mail for good.
    fn past_spoilt<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind == ErrorKind::Temporary => Err(error),
            other => Ok(self.log.tolerate(other)),
        }
    }

    /// Reads a file, unless it changes meanwhile. One that is too large reads as empty.
    fn read_settled(&self, name: &str, entry: &Entry) -> Result<Option<Vec<u8>>> {
        let (path, limit) = (format!("{WAITING}/{name}"), self.mailbox.settings.max_size.0);
        let bytes =
            if entry.size > limit { Ok(Some(Vec::new())) } else { self.desk.read(&path, limit) };
        if self.desk.entry(&path)?.as_ref() == Some(entry) { bytes } else { Ok(None) }
    }

    fn collect_file(
        &self,
        name: &str,
        entry: &Entry,
        bytes: Vec<u8>,
        turn: Option<Turn>,
    ) -> Result<()> {
        let id = id_of(&[name.as_bytes(), &entry.modified.as_microsecond().to_le_bytes(), &bytes]);
        if let Some(known) = self.ledger.outgoing_of_anyone(&id)? {
            if known.state != OutgoingState::Waiting {
                self.log.tolerate(self.put_away(&known, &bytes));
            }
            return Ok(());
        }
        let limit = self.mailbox.settings.max_size;
        // A file's time lags the clock a little.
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
            ..blank(&self.mailbox.account, id)
        };
        let parent_id =
            draft.as_ref().ok().and_then(|it| message_ids(it.in_reply_to.as_ref()?).pop());
        let parent = parent_id.map(|id| self.ledger.incoming_called(&id)).transpose()?.flatten();
        let fault = match draft.and_then(|draft| self.fill_in(&mail, &draft, parent.as_ref(), turn))
        {
            Ok(filled) => {
                mail = filled;
                self.objection(&mail, name, entry)?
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
            Letter { mail, draft: bytes }.post(&self.ledger)
        };
        self.mailbox.effect("mail-collect", || self.ledger.durably(record))
    }

    /// Takes what the draft says, and the rest from the mail that it answers.
    fn fill_in(
        &self,
        mail: &Outgoing,
        draft: &Draft,
        parent: Option<&Incoming>,
        turn: Option<Turn>,
    ) -> Result<Outgoing> {
        let (to, cc, files) = (draft.to.addresses()?, draft.cc.addresses()?, draft.files()?);
        let is_for_sender = |mail: &&Incoming| to.is_empty() || to.contains(&mail.from);
        let parent = parent.or(turn.map(|turn| turn.mail).filter(is_for_sender));
        let mut mail = match parent {
            Some(parent) => answering(&self.mailbox.account, parent, mail.clone()),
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
        let subject = draft.subject.as_ref().map(|subject| one_line(subject, LONGEST_SUBJECT));
        mail.subject = subject.filter(|subject| !subject.is_empty()).unwrap_or(mail.subject);
        (mail.to, mail.cc) = (if to.is_empty() { mail.to } else { to }, cc);
        mail.body = cut(draft.body.as_deref().unwrap_or_default(), SHOWN_BYTES).into();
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

    /// Says why a sound mail is held back, if it is.
    fn objection(&self, mail: &Outgoing, name: &str, entry: &Entry) -> Result<Option<String>> {
        for workspace in self.mailbox.lineage()? {
            if self.ledger.has_later_version(&workspace, name, entry.modified)? {
                return Ok(Some("it is an earlier draft of a mail that has been sent".into()));
            }
        }
        Ok(self.mailbox.account.check_recipients(mail).err().map(|error| error.message))
    }

    fn thread_for(&self, mail: &Outgoing) -> Result<String> {
        let thread = self.ledger.thread_of(mail.references.iter())?.unwrap_or_else(|| Thread {
            id: mail.id.clone(),
            subject: mail.subject.clone(),
            correspondent: mail.to.first().cloned().unwrap_or_default(),
            updated_at: mail.created_at,
            ..Thread::default()
        });
        self.ledger.save_thread(&thread).map(|()| thread.id)
    }
}
