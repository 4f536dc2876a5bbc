//! What started a run, other than a user's own command: a mail, say.
//!
//! The engine knows that a trigger's task is someone else's, and that the agent's final message is an
//! answer to them. It does not know the trigger's kind. The files are sent in the request, since a
//! keeper in a pod has no database.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Cannot, Error, Result};

/// The message that a run answers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trigger {
    /// What the agent is told about it.
    pub briefing: String,
    /// The content of `/inbox/input.json`.
    pub input: Value,
    /// The name in `/inbox` of the message as it came. Version 0.1.0 queued only mail.
    #[serde(default = "mail_file")]
    pub original_name: String,
    /// In base64, as is the content of each attachment.
    original: String,
    attachments: Vec<(String, String)>,
}

fn mail_file() -> String {
    "message.eml".into()
}

impl Trigger {
    /// The folder of its attachments.
    pub const ATTACHMENTS: &str = "attachments";

    /// The agent is told `briefing` besides its task, and finds the rest in `/inbox`. Each file is a
    /// name and its content.
    pub fn new<'a>(
        briefing: String,
        input: Value,
        original: (&'a str, &'a [u8]),
        attachments: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Self {
        let encode =
            |(name, content): (&str, &[u8])| (name.into(), BASE64_STANDARD.encode(content));
        let ((original_name, original), attachments) =
            (encode(original), attachments.map(encode).collect());
        Self { briefing, input, original_name, original, attachments }
    }

    /// Returns each file's path below `/inbox`, and its content.
    pub fn files(&self) -> impl Iterator<Item = Result<(String, Vec<u8>)>> {
        let attachments = self.attachments.iter().map(|(name, it)| (Self::ATTACHMENTS, name, it));
        attachments.chain([(".", &self.original_name, &self.original)]).map(
            |(folder, name, content)| {
                if Path::new(name).file_name().is_none_or(|last| last != name.as_str()) {
                    return Err(Error::invalid(format_args!("{name:?} cannot name an attachment")));
                }
                let content = BASE64_STANDARD.decode(content).cannot("read the message")?;
                Ok((format!("{folder}/{name}"), content))
            },
        )
    }
}
