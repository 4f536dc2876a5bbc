//! Parses mail. Decisions about a mail are made in `sender` and `intake`.

mod files;
mod headers;
mod html;
mod part;
mod quotes;
#[cfg(test)]
mod tests;

use mail_parser::{MessageParser, MessagePart, MimeHeaders, PartType};
use stowbox_engine::mail::Incoming;

pub(crate) use files::{File, safe_name};
pub(crate) use headers::{Headers, MAX_SUBJECT_BYTES, message_ids, without_envelope};

use crate::text::truncate;
use part::bytes_of;

/// The cap on a mail's extracted text. The agent also gets the whole original.
const MAX_TEXT_BYTES: usize = 256 << 10;
/// The cap on MIME parts, which also bounds their nesting.
const MAX_PARTS: usize = 1000;

/// A mail's text and attachments.
#[derive(Default)]
pub(crate) struct Body {
    /// The text, without the quoted history.
    pub(crate) text: String,
    pub(crate) files: Vec<File>,
}

impl Body {
    /// Reads the body of `mail`, or says which limit it is over.
    pub(crate) fn read(raw: &[u8], mail: &Incoming) -> Result<Self, String> {
        let too_many = || format!("it has more than {MAX_PARTS} parts");
        let is_type = |line: &&[u8]| {
            line.get(..12).is_some_and(|start| start.eq_ignore_ascii_case(b"content-type"))
        };
        if raw.split(|byte| *byte == b'\n').filter(is_type).count() > MAX_PARTS {
            return Err(too_many());
        }
        let Some(message) = MessageParser::new().parse(raw) else { return Ok(Self::default()) };
        if message.parts.len() > MAX_PARTS {
            return Err(too_many());
        }
        let texts: Vec<_> = message.text_bodies().filter_map(|part| text_of(raw, part)).collect();
        let text = quotes::new_text(truncate(&texts.join("\n\n"), MAX_TEXT_BYTES), mail);
        Ok(Self { text, files: files::of(raw, message.attachments()) })
    }
}

fn text_of(raw: &[u8], part: &MessagePart) -> Option<String> {
    let parameter = |name| part.content_type().and_then(|kind| kind.attribute(name));
    let says = |name, value| parameter(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
    if !part.is_text() {
        return None;
    }
    let text = decode(&bytes_of(raw, part), parameter("charset"));
    let text = text.replace("\r\n", "\n").replace('\0', "");
    Some(match part.body {
        PartType::Html(_) => html::to_text(&text),
        _ if says("format", "flowed") => unflow(&text, says("delsp", "yes")),
        _ => text,
    })
}

/// Decodes text. A `charset` that is missing, unknown or ASCII is read as UTF-8.
fn decode(bytes: &[u8], charset: Option<&str>) -> String {
    let label = charset.filter(|name| !name.to_ascii_lowercase().ends_with("ascii"));
    let named = label.and_then(|it| encoding_rs::Encoding::for_label_no_replacement(it.as_bytes()));
    named.unwrap_or(encoding_rs::UTF_8).decode(bytes).0.into_owned()
}

/// Joins the lines that `format=flowed` broke, as RFC 3676 says.
fn unflow(text: &str, deletes_space: bool) -> String {
    let mut lines: Vec<String> = Vec::new();
    let mut open_depth = None;
    for line in text.lines() {
        let content = line.trim_start_matches('>');
        let depth = line.len() - content.len();
        let content = content.strip_prefix(' ').unwrap_or(content);
        let is_open = content.ends_with(' ') && content != "-- ";
        let content =
            if is_open && deletes_space { &content[..content.len() - 1] } else { content };
        match lines.last_mut().filter(|_| open_depth == Some(depth)) {
            Some(last) => last.push_str(content),
            None => lines.push("> ".repeat(depth) + content),
        }
        open_depth = is_open.then_some(depth);
    }
    lines.join("\n")
}
