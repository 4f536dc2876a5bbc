//! The JSON in which an agent writes a mail.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use mail_parser::parsers::MessageStream;
use serde::Deserialize;
use stowbox_engine::mail::check_address;
use stowbox_engine::{Error, Result};
use stowbox_util::text::decode;

use crate::read::{File, safe_name};

const MAX_RECIPIENTS: usize = 50;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with `to`, `subject` and `body`")]
pub(super) struct Draft {
    pub(super) to: OneOrMany,
    pub(super) cc: OneOrMany,
    pub(super) bcc: OneOrMany,
    pub(super) subject: Option<String>,
    pub(super) body: Option<String>,
    pub(super) in_reply_to: Option<String>,
    pub(super) references: OneOrMany,
    #[serde(alias = "attachment")]
    attachments: Option<Vec<Attachment>>,
    status: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(
    untagged,
    expecting = "`to`, `cc` and `references` must each be a string or a list of strings"
)]
pub(super) enum OneOrMany {
    #[default]
    None,
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
struct Attachment {
    filename: String,
    content: String,
}

impl Draft {
    pub(super) fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_str(&decode(bytes).map_err(serde_json::Error::io)?)
    }

    pub(super) fn has_status(&self, status: &str) -> bool {
        self.status.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(status))
    }

    pub(super) fn files(&self) -> Result<Vec<File>> {
        let decode = |Attachment { filename, content }: &Attachment| {
            let name = safe_name(filename).unwrap_or("attachment".into());
            let content = BASE64.decode(content.split_ascii_whitespace().collect::<String>());
            let content = content
                .map_err(|_| Error::invalid(format_args!("the content of {name} is not base64")))?;
            // MIME forbids base64 for parts of type `message`.
            let kind =
                mime_guess::from_path(&name).first_raw().filter(|it| !it.starts_with("message/"));
            Ok(File {
                content_type: kind.unwrap_or("application/octet-stream").into(),
                name,
                content,
            })
        };
        self.attachments.iter().flatten().map(decode).collect()
    }
}

impl OneOrMany {
    pub(super) fn all(&self) -> &[String] {
        match self {
            Self::None => &[],
            Self::One(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
        }
    }

    /// Parses the values as addresses, with or without display names. Anything else is an error.
    pub(super) fn addresses(&self) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for text in self.all().iter().filter(|text| !text.trim().is_empty()) {
            let line = format!("{text}\n");
            let list = MessageStream::new(line.as_bytes()).parse_address().into_address();
            let list = list.filter(|_| !text.contains(char::is_control));
            let mut found: Vec<_> =
                list.iter().flat_map(|list| list.iter()).map(|it| it.address()).collect();
            if found.is_empty() {
                found.push(None);
            }
            for address in found.into_iter().map(|address| address.unwrap_or(text)) {
                check_address(address)?;
                all.push(address.to_ascii_lowercase());
            }
        }
        match all.len() {
            ..=MAX_RECIPIENTS => Ok(all),
            _ => Err(Error::invalid(format_args!("it has more than {MAX_RECIPIENTS} recipients"))),
        }
    }
}
