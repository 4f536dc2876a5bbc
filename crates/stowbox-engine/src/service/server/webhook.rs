//! Posts to a URL when a run ends, in the Standard Webhooks format.
//!
//! A pending webhook is stored when its run is admitted, so it is sent at least once, even if no
//! server was up when the run ended.

use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use reqwest::blocking::Client;
use ring::hmac;
use serde_json::json;
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::record::{Record, State};
use url::Url;

use crate::config::http;
use crate::service::engine::Engine;
use crate::state::database::PendingWebhook;

const SECRET_VARIABLE: &str = "STOWBOX_WEBHOOK_SECRET";
const TIME_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// With the waits doubling from one second, this gives up after about three days.
const MOST_TRIES: u32 = 84;

/// The key that signs a webhook: `whsec_` and base64, or any other text as it is.
pub struct WebhookSecret(hmac::Key);

impl FromStr for WebhookSecret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = match text.trim().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| Error::invalid("what follows `whsec_` in the secret is not base64"))?,
            None => text.trim().into(),
        };
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }
}

impl WebhookSecret {
    /// Returns the signature of one message, as its header has it.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let signed = [id.as_bytes(), timestamp.as_bytes(), body].join(&b'.');
        format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(&self.0, &signed)))
    }
}

/// Sends pending webhooks.
pub struct WebhookSender {
    engine: Engine,
    url: Url,
    secret: WebhookSecret,
    client: Client,
}

impl Engine {
    /// Returns the sender for `server.webhook`, if that is set.
    pub fn webhook_sender(&self) -> Result<Option<WebhookSender>> {
        let Some(url) = self.server_settings.webhook.clone() else { return Ok(None) };
        let secret = self.variables.get(SECRET_VARIABLE).ok_or_else(|| {
            Error::invalid(format_args!("`server.webhook` needs {SECRET_VARIABLE}, to sign with"))
                .with_hint("Make one with `echo whsec_$(openssl rand -base64 24)`.")
        })?;
        let client = http::client(&self.variables)?;
        Ok(Some(WebhookSender { engine: self.clone(), url, secret: secret.parse()?, client }))
    }
}

impl WebhookSender {
    /// Sends the webhooks that are due, and returns the errors. A failed one is retried later.
    pub fn send_due(&self) -> Result<Vec<Error>> {
        let database = self.engine.database()?;
        let mut failures = Vec::new();
        for (due, record) in database.due_webhooks()? {
            let tried = |wait| PendingWebhook {
                tries: due.tries + 1,
                due_at: after(Timestamp::now(), wait),
                ..due.clone()
            };
            // No other server sends it meanwhile.
            let claimed = tried(2 * TIME_LIMIT);
            if !database.replace_pending_webhook(&due, &claimed)? {
                continue;
            }
            let next = match self.send(&record, due.is_end_sent) {
                Ok(()) if record.state == State::Done => None,
                Ok(()) => {
                    Some(PendingWebhook { tries: 0, is_end_sent: true, ..tried(Duration::ZERO) })
                }
                Err(error) => {
                    failures.push(error);
                    let wait = Duration::from_secs(1 << due.tries.min(20)).min(LONGEST_WAIT);
                    Some(tried(wait)).filter(|next| next.tries < MOST_TRIES)
                }
            };
            match next {
                Some(next) => drop(database.replace_pending_webhook(&claimed, &next)?),
                None => database.delete_pending_webhook(&record.id)?,
            }
        }
        Ok(failures)
    }

    fn send(&self, record: &Record, is_end_sent: bool) -> Result<()> {
        let kind = if is_end_sent { "delivered" } else { "ended" };
        let (id, now) = (format!("{}_{kind}", record.id), Timestamp::now());
        let body =
            json!({"type": format!("run.{kind}"), "timestamp": now, "data": record}).to_string();
        let timestamp = now.as_second().to_string();
        let action = format!("send the webhook for {}", record.id);
        let status = (self.client.post(self.url.clone()).timeout(TIME_LIMIT))
            .header("content-type", "application/json")
            .header("webhook-signature", self.secret.sign(&id, &timestamp, body.as_bytes()))
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp)
            .body(body)
            .send()
            .map_err(reqwest::Error::without_url)
            .cannot(&action)?
            .status();
        if !status.is_success() {
            return Err(Error::failed(format_args!("cannot {action}: {status}")).into_temporary());
        }
        Ok(())
    }
}
