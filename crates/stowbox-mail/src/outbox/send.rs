//! Offers the mail on record to a server, until one takes it or it is given up.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_engine::mail::{Account, Mailbox, Outgoing, OutgoingState};
use stowbox_engine::{Attempt, Error, ErrorKind, Result};

use super::draft::Draft;
use crate::clerk::Clerk;
use crate::read::File;
use crate::resend::Resend;
use crate::smtp::Smtp;

/// Each later wait is four times the one before.
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// All of a mail, as a server is given it.
pub(crate) struct Parcel<'a> {
    pub(crate) account: &'a Account,
    pub(crate) mail: &'a Outgoing,
    pub(crate) body: &'a str,
    pub(crate) files: &'a [File],
}

impl Parcel<'_> {
    /// Returns the headers that keep other machines from answering.
    pub(crate) fn marks(&self) -> [(&'static str, &'static str); 2] {
        let kind = if self.mail.in_reply_to.is_some() { "auto-replied" } else { "auto-generated" };
        [("Auto-Submitted", kind), ("X-Auto-Response-Suppress", "All")]
    }
}

enum Carrier {
    Smtp(Box<Smtp>),
    Resend(Resend),
}

impl Carrier {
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

impl Clerk<'_> {
    pub(crate) fn send_due(&mut self) -> Result<()> {
        for mut mail in self.ledger.unsent()?.into_iter().filter(is_due) {
            let outcome = match Carrier::of(self.mailbox) {
                Ok(carrier) => {
                    mail.attempts += 1;
                    let draft = self.ledger.content(&mail.id)?.unwrap_or_default();
                    self.mailbox.effect("mail-send", || self.send(&carrier, &mut mail, &draft))
                }
                // What the settings lack uses up no attempt.
                Err(error) => Err(error.worth_a_retry()),
            };
            self.note_outcome(&mut mail, outcome);
            self.ledger.durably(|| self.ledger.save_outgoing(&mail))?;
        }
        Ok(())
    }

    fn send(&self, carrier: &Carrier, mail: &mut Outgoing, draft: &[u8]) -> Result<()> {
        let account = &self.mailbox.account;
        account.check_recipients(mail)?;
        let draft = Draft::parse(draft).cannot("read it")?;
        let (body, files) = (draft.body.as_deref().unwrap_or_default(), draft.files()?);
        let parcel = Parcel { account, mail, body, files: &files };
        match carrier {
            Carrier::Smtp(smtp) => smtp.send(&parcel),
            Carrier::Resend(resend) => {
                let id = resend.send(&parcel)?;
                // Replies name the id that Resend gave it.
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
        let is_worth_more = error.kind == ErrorKind::Temporary
            && mail.attempts < self.mailbox.settings.max_attempts;
        let verdict = if is_worth_more {
            let wait = FIRST_WAIT * 4_u32.pow(mail.attempts.clamp(1, 8) - 1);
            mail.next_attempt_at = Some(now + wait.min(LONGEST_WAIT));
            "has to wait"
        } else {
            (mail.state, mail.ended_at) = (OutgoingState::Failed, Some(now));
            "has failed"
        };
        mail.error = Some(crate::one_line(&error.message, 1000));
        self.report.errors.push(Error { message: format!("{what} {verdict}: {error}"), ..error });
    }
}
