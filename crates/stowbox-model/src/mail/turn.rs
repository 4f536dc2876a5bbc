//! A mail as a keeper gets it. It is sent in the request, since a keeper in a pod has no database.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Cannot, Error, Result};

/// The mail that a run answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MailTurn {
    /// What the agent is told about the mail.
    pub briefing: String,
    /// The mail's headers and text.
    pub input: Value,
    /// In base64, as is the content of each attachment.
    original: String,
    attachments: Vec<(String, String)>,
}

impl MailTurn {
    /// The file name of the mail as it came.
    pub const ORIGINAL: &str = "message.eml";
    /// The folder of its attachments.
    pub const ATTACHMENTS: &str = "attachments";

    /// The agent is told `briefing` besides its task, and finds the rest in `/inbox`.
    pub fn new<'a>(
        briefing: String,
        input: Value,
        original: &[u8],
        attachments: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Self {
        let encode =
            |(name, content): (&str, &[u8])| (name.into(), BASE64_STANDARD.encode(content));
        let (original, attachments) =
            (BASE64_STANDARD.encode(original), attachments.map(encode).collect());
        Self { briefing, input, original, attachments }
    }

    /// Returns each file's path below `/inbox`, and its content.
    pub fn files(&self) -> impl Iterator<Item = Result<(String, Vec<u8>)>> {
        let decode = |content| BASE64_STANDARD.decode(content).cannot("read the mail");
        let attachments = self.attachments.iter().map(move |(name, content)| {
            if Path::new(name).file_name().is_none_or(|last| last != name.as_str()) {
                return Err(Error::invalid(format_args!("{name:?} cannot name an attachment")));
            }
            Ok((format!("{}/{name}", Self::ATTACHMENTS), decode(content)?))
        });
        attachments.chain([decode(&self.original).map(|content| (Self::ORIGINAL.into(), content))])
    }
}
