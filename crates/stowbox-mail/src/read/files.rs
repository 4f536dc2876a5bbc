//! A mail's attachments, under names that are safe in one folder.

use mail_parser::{MessagePart, MimeHeaders};
use stowbox_engine::mail::MailAttachment;

use crate::text::truncate;

const MAX_STEM_BYTES: usize = 200;
const MAX_EXTENSION_BYTES: usize = 20;

pub(crate) struct File {
    pub(crate) name: String,
    pub(crate) content_type: String,
    pub(crate) content: Vec<u8>,
}

impl File {
    pub(crate) fn summary(&self) -> MailAttachment {
        let (filename, content_type) = (self.name.clone(), self.content_type.clone());
        MailAttachment { filename, content_type, size: self.content.len() as u64 }
    }
}

pub(super) fn of<'a>(raw: &[u8], parts: impl Iterator<Item = &'a MessagePart<'a>>) -> Vec<File> {
    let mut files: Vec<File> = Vec::new();
    for part in parts {
        let content_type = part.content_type().map_or("text/plain".into(), |kind| {
            let whole = format!("{}/{}", kind.ctype(), kind.subtype().unwrap_or_default());
            crate::text::one_line(&whole, 100).to_ascii_lowercase()
        });
        let name = part.attachment_name().and_then(safe_name);
        let name = name.unwrap_or_else(|| name_for(&content_type));
        let (stem, extension) = split(&name);
        let numbered = (2..).map(|number| format!("{stem}-{number}{extension}"));
        let mut names = [name.clone()].into_iter().chain(numbered);
        let name =
            names.find(|name| files.iter().all(|file| file.name != *name)).unwrap_or_default();
        files.push(File { name, content_type, content: super::bytes_of(raw, part).into_owned() });
    }
    files
}

/// Returns the last component of a name that may be a path, unless nothing is left of it.
pub(crate) fn safe_name(given: &str) -> Option<String> {
    let last = given.rsplit(['/', '\\']).next()?.replace(char::is_control, "");
    let (stem, extension) = split(last.trim());
    Some(truncate(stem, MAX_STEM_BYTES).to_owned() + extension)
        .filter(|name| name.contains(|it| it != '.'))
}

fn split(name: &str) -> (&str, &str) {
    let dot = name.rfind('.').filter(|dot| *dot > 0 && name.len() - dot <= MAX_EXTENSION_BYTES);
    name.split_at(dot.unwrap_or(name.len()))
}

fn name_for(content_type: &str) -> String {
    match content_type.split_once('/').unwrap_or_default() {
        ("message", _) => "forwarded.eml".into(),
        ("text", "plain") => "attachment.txt".into(),
        ("text", "calendar") => "invitation.ics".into(),
        (kind, subtype) if subtype.len() < 5 && subtype.chars().all(char::is_alphanumeric) => {
            format!("{}.{subtype}", if kind == "image" { kind } else { "attachment" })
        }
        _ => "attachment".into(),
    }
}
