//! Resend's webhook for received mail. Its signature authenticates Resend, not the mail's author.

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde_json::Value;
use stowbox_engine::mail::Mailbox;
use stowbox_engine::server::{WebhookSecret, is_same_secret};
use stowbox_engine::{Engine, Error, ErrorKind, Result};

use crate::intake::{self, Receipt};
use crate::read::Headers;
use crate::resend::Resend;
use crate::sender::Origin;

const SECRET: &str = "RESEND_WEBHOOK_SECRET";
const TOLERANCE_SECONDS: u64 = 300;

/// One call of the webhook.
pub struct Webhook<'a> {
    /// The header `svix-id`.
    pub id: &'a str,
    /// The header `svix-timestamp`.
    pub timestamp: &'a str,
    /// The header `svix-signature`.
    pub signatures: &'a str,
    /// The raw body.
    pub body: &'a [u8],
}

/// Fetches and stores the mail that a call announces. After an error, Resend calls again.
pub fn receive_webhook(engine: &Engine, call: &Webhook) -> Result<Vec<Receipt>> {
    let age = call.timestamp.parse().map(|time| Timestamp::now().as_second().abs_diff(time));
    let mut agents = Vec::new();
    if age.is_ok_and(|age| age <= TOLERANCE_SECONDS) {
        for mailbox in engine.mailboxes().list()? {
            agents.extend(call.is_signed_for(&mailbox)?.then_some(mailbox));
        }
    }
    let Some(first) = agents.first() else {
        let message = format!("the call was not signed with {SECRET} in the last five minutes");
        return Err(Error::new(ErrorKind::Unauthorized, message));
    };

    let event: Value = serde_json::from_slice(call.body)
        .map_err(|error| Error::invalid(format_args!("the event is not JSON: {error}")))?;
    if event["type"] != "email.received" {
        return Ok(Vec::new());
    }
    let raw =
        Resend::new(first)?.original(event["data"]["email_id"].as_str().unwrap_or_default())?;
    // Unparsable mail is not an error, or Resend would retry it in vain.
    let Ok(headers) = Headers::read(&raw) else { return Ok(Vec::new()) };
    agents.retain(|mailbox| mailbox.account.is_recipient_of(&headers.mail));
    agents.iter().map(|mailbox| intake::ingest(mailbox, &raw, raw.len(), Origin::Remote)).collect()
}

impl Webhook<'_> {
    fn is_signed_for(&self, mailbox: &Mailbox) -> Result<bool> {
        let Some(secret) = mailbox.secret(SECRET)? else { return Ok(false) };
        let own = secret.expose_secret().parse::<WebhookSecret>()?.sign(
            self.id,
            self.timestamp,
            self.body,
        );
        Ok(self.signatures.split(' ').any(|given| is_same_secret(&own, given)))
    }
}
