//! Sends queued mail, retrying with exponential backoff up to `mail.max_attempts`.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_engine::mail::{Mailbox, Outgoing, OutgoingState};
use stowbox_engine::{Cannot, Error, ErrorKind, Result};

use super::draft::Draft;
use crate::message::OutgoingMessage;
use crate::resend::Resend;
use crate::smtp::Smtp;
use crate::worker::Worker;

/// Each later wait is four times the one before.
const FIRST_WAIT: Duration = Duration::from_secs(15);
const MAX_WAIT: Duration = Duration::from_secs(3600);

enum MailTransport {
    Smtp(Box<Smtp>),
    Resend(Resend),
}

impl MailTransport {
    fn of(mailbox: &Mailbox) -> Result<Self> {
        match &mailbox.settings.smtp {
            Some(endpoint) => Ok(Self::Smtp(Smtp::new(mailbox, endpoint)?.into())),
            None => Resend::new(mailbox).map(Self::Resend).map_err(|error| {
                let hint = error.hint.clone().unwrap_or_default();
                error.with_hint(format_args!("{hint} Or set `mail.smtp`, to send without Resend."))
            }),
        }
    }
}

pub(crate) fn is_due(mail: &Outgoing) -> bool {
    mail.next_attempt_at.is_none_or(|time| time <= Timestamp::now())
}

impl Worker<'_> {
    pub(crate) fn send_due(&mut self) -> Result<()> {
        for mut mail in self.store.unsent()?.into_iter().filter(is_due) {
            let outcome = match MailTransport::of(self.mailbox) {
                Ok(transport) => {
                    mail.attempts += 1;
                    let draft = self.store.content(&mail.id)?.unwrap_or_default();
                    self.mailbox.effect("mail-send", || self.send(&transport, &mut mail, &draft))
                }
                // A configuration error does not count as an attempt.
                Err(error) => Err(error.into_temporary()),
            };
            self.note_outcome(&mut mail, outcome);
            self.store.durably(|| self.store.save_outgoing(&mail))?;
        }
        Ok(())
    }

    fn send(&self, transport: &MailTransport, mail: &mut Outgoing, draft: &[u8]) -> Result<()> {
        let account = &self.mailbox.account;
        account.check_recipients(mail)?;
        let draft = Draft::parse(draft).cannot("read it")?;
        let (body, files) = (draft.body.as_deref().unwrap_or_default(), draft.files()?);
        let outgoing = OutgoingMessage { account, mail, body, files: &files };
        match transport {
            MailTransport::Smtp(smtp) => smtp.send(&outgoing),
            MailTransport::Resend(resend) => {
                let id = resend.send(&outgoing)?;
                // Resend assigns its own `Message-ID`, and replies will refer to that one.
                mail.message_id = resend.message_id_of(&id).unwrap_or(mail.message_id.clone());
                mail.resend_id = Some(id);
                Ok(())
            }
        }
    }

    fn note_outcome(&mut self, mail: &mut Outgoing, outcome: Result<()>) {
        let (now, what) =
            (Timestamp::now(), format!("{:?} to {}", mail.subject, mail.to.join(", ")));
        (mail.next_attempt_at, mail.error) = (None, None);
        let Err(error) = outcome else {
            (mail.state, mail.ended_at) = (OutgoingState::Sent, Some(now));
            self.report.sent += 1;
            return (self.log.notes)(&format!("Sent {what}"));
        };
        let should_retry = error.kind == ErrorKind::Temporary
            && mail.attempts < self.mailbox.settings.max_attempts;
        let verdict = if should_retry {
            let wait = FIRST_WAIT * 4_u32.pow(mail.attempts.clamp(1, 8) - 1);
            mail.next_attempt_at = Some(now + wait.min(MAX_WAIT));
            "has to wait"
        } else {
            (mail.state, mail.ended_at) = (OutgoingState::Failed, Some(now));
            "has failed"
        };
        mail.error = Some(crate::text::one_line(&error.message, 1000));
        self.report.errors.push(Error { message: format!("{what} {verdict}: {error}"), ..error });
    }
}
