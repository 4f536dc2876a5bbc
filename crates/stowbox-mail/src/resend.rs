//! The client of Resend's API: sends mail, and fetches the mail that the webhook announces.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value, json};
use stowbox_engine::mail::{MailSettings, Mailbox};
use stowbox_engine::{Cannot, Error, ErrorKind, Result};

use crate::message::OutgoingMessage;
use crate::read::message_ids;

const BASE_URL: &str = "https://api.resend.com";

pub(crate) struct Resend {
    client: Client,
    base: Url,
    key: SecretString,
}

impl Resend {
    pub(crate) fn new(mailbox: &Mailbox) -> Result<Self> {
        let base = mailbox.variable("RESEND_BASE_URL").unwrap_or(BASE_URL);
        let base: Url = base.parse().cannot("read RESEND_BASE_URL")?;
        let (host, port) = (base.host_str().unwrap_or_default(), base.port_or_known_default());
        let key = mailbox.secret_for("RESEND_API_KEY", host, port.unwrap_or_default())?;
        Ok(Self { client: mailbox.http_client()?, base, key })
    }

    /// Sends a mail, and returns Resend's id for it. Resend ignores a repeat for a day.
    pub(crate) fn send(&self, outgoing: &OutgoingMessage) -> Result<String> {
        let OutgoingMessage { account, mail, body, files } = outgoing;
        let threading = [
            ("Message-ID", mail.message_id.clone()),
            ("In-Reply-To", mail.in_reply_to.clone().unwrap_or_default()),
            ("References", mail.references.join(" ")),
        ];
        let headers = outgoing
            .auto_reply_headers()
            .map(|(name, value)| (name, value.to_owned()))
            .into_iter()
            .chain(threading);
        let headers: Map<_, _> = (headers.filter(|(_, value)| !value.is_empty()))
            .map(|(name, value)| (name.to_owned(), value.into()))
            .collect();
        let attachments: Vec<_> = (files.iter())
            .map(|file| json!({"filename": file.name, "content": BASE64_STANDARD.encode(&file.content)}))
            .collect();
        let or =
            |text: &str, fallback: &str| if text.is_empty() { fallback } else { text }.to_owned();
        let name = account.name.replace(['"', '\\'], "");
        let name = if name.contains(|next| "()<>[]:;@,.".contains(next)) {
            format!("\"{name}\"")
        } else {
            name
        };
        let mut payload = json!({
            "from": format!("{name} <{}>", account.address),
            "to": mail.to,
            "cc": mail.cc,
            "subject": or(&mail.subject, "(no subject)"),
            "text": or(body, "\n"),
            "headers": headers,
            "attachments": attachments,
        });
        if let Some(fields) = payload.as_object_mut() {
            fields.retain(|_, value| value.as_array().is_none_or(|list| !list.is_empty()));
        }
        let request = self.client.post(self.url("emails")).header("Idempotency-Key", &mail.id);
        let answer = self.call(request.json(&payload))?;
        answer["id"].as_str().map(Into::into).ok_or_else(|| missing("the mail's id"))
    }

    /// Returns the `Message-ID` of a sent mail, if the key may read it.
    pub(crate) fn message_id_of(&self, id: &str) -> Option<String> {
        let answer =
            self.call(self.client.get(self.url(&format!("emails/{}", checked(id).ok()?)))).ok()?;
        message_ids(answer["message_id"].as_str()?).pop()
    }

    /// Returns a received mail's raw bytes, truncated just past the largest allowed size.
    pub(crate) fn original(&self, id: &str) -> Result<Vec<u8>> {
        let answer =
            self.call(self.client.get(self.url(&format!("emails/receiving/{}", checked(id)?))))?;
        let url = answer["raw"]["download_url"].as_str().and_then(|url| url.parse::<Url>().ok());
        let url = url.filter(|url| url.scheme() == "https" || url.origin() == self.base.origin());
        // The download URL is presigned, so the API key is not sent to it.
        let download =
            send_request(self.client.get(url.ok_or_else(|| missing("a link to the mail"))?))?;
        let mut raw = Vec::new();
        let read = download.take(MailSettings::LARGEST_MAIL.0 + 1).read_to_end(&mut raw);
        read.map(|_| raw).cannot("download a mail from Resend").map_err(Error::into_temporary)
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.base.as_str().trim_end_matches('/'))
    }

    fn call(&self, request: RequestBuilder) -> Result<Value> {
        let response = send_request(request.bearer_auth(self.key.expose_secret().trim()))?;
        response.json().cannot("read Resend's answer").map_err(Error::into_temporary)
    }
}

fn send_request(request: RequestBuilder) -> Result<Response> {
    let response = request
        .send()
        .map_err(reqwest::Error::without_url)
        .cannot("reach Resend")
        .map_err(Error::into_temporary)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let answer: Value = serde_json::from_reader(response.take(64 << 10)).unwrap_or_default();
    let is_temporary = status.is_server_error()
        || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
        || answer["name"] == "concurrent_idempotent_requests";
    let kind = if is_temporary { ErrorKind::Temporary } else { ErrorKind::Failed };
    let why = answer["message"].as_str().unwrap_or("it gave no reason");
    Err(Error::new(kind, format_args!("Resend answered {status}: {why}")))
}

fn checked(id: &str) -> Result<&str> {
    let is_plain = !id.is_empty()
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain { Ok(id) } else { Err(Error::invalid("the mail's id is not one of Resend's")) }
}

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::Temporary, format_args!("Resend's answer lacks {what}"))
}
