//! A mail's headers. For an unknown sender, nothing else is parsed.

use jiff::Timestamp;
use mail_parser::{Address, HeaderName, HeaderValue, Message, MessageParser, MimeHeaders};
use stowbox_engine::mail::Incoming;
use stowbox_engine::{Error, Result};

use crate::text::{one_line, truncate};

pub(crate) const MAX_SUBJECT_BYTES: usize = 700;
const MAX_HEADER_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 254;
const MAX_ID_BYTES: usize = 900;
const MAX_ADDRESSES: usize = 100;
const MAX_IDS: usize = 200;

pub(crate) struct Headers<'a> {
    message: Message<'a>,
    /// Whether the headers were longer than `MAX_HEADER_BYTES`.
    is_cut: bool,
    /// The mail's record, filled in from the headers alone.
    pub(crate) mail: Incoming,
}

impl<'a> Headers<'a> {
    pub(crate) fn read(raw: &'a [u8]) -> Result<Self> {
        let start = &raw[..raw.len().min(MAX_HEADER_BYTES)];
        let has_gap = |gap: &[u8]| start.windows(gap.len()).any(|window| window == gap);
        let is_cut = start.len() < raw.len() && !has_gap(b"\n\r\n") && !has_gap(b"\n\n");
        let message = MessageParser::new().parse_headers(start);
        let message =
            message.filter(|it| it.header(HeaderName::From).is_some()).ok_or_else(|| {
                Error::invalid("this is not a mail: it has no From header")
                    .with_hint("Give a whole message, with its headers, as a .eml file holds it.")
            })?;
        let ids = |value: &HeaderValue| {
            let list = value.as_text_list().unwrap_or_default().iter();
            trimmed(list.flat_map(|text| message_ids(text)).collect())
        };
        let sender = message.from().and_then(Address::first);
        let mail = Incoming {
            from: addresses(message.from()).into_iter().next().unwrap_or_default(),
            from_name: sender.and_then(|it| it.name()).map(|name| one_line(name, MAX_NAME_BYTES)),
            reply_to: addresses(message.reply_to()).into_iter().next(),
            to: addresses(message.all_to()),
            cc: addresses(message.all_cc()),
            subject: one_line(message.subject().unwrap_or_default(), MAX_SUBJECT_BYTES),
            message_id: message.message_id().and_then(|id| message_ids(id).pop()),
            in_reply_to: ids(message.in_reply_to()).pop(),
            references: ids(message.references()),
            created_at: Timestamp::now(),
            ..Incoming::default()
        };
        Ok(Self { message, is_cut, mail })
    }

    /// Returns each raw value of a header, the topmost first.
    pub(crate) fn values(&self, name: &str) -> Vec<String> {
        let headers = self.message.headers().iter();
        let named = headers.filter(|header| header.name().eq_ignore_ascii_case(name));
        let spans = named.map(|header| header.offset_start as usize..header.offset_end as usize);
        let raw = spans.map(|span| self.message.raw_message.get(span).unwrap_or_default());
        raw.map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned()).collect()
    }

    /// Whether `From` is repeated or has several addresses, so that parsers could disagree on it.
    pub(crate) fn is_ambiguous(&self) -> bool {
        let senders = self.message.from().map_or(0, |from| from.iter().count());
        senders != 1 || self.values("From").len() != 1
    }

    /// Whether an unsigned header may shadow a signed one: DKIM covers the last of each name.
    pub(crate) fn may_hide_a_header(&self) -> bool {
        self.is_cut || ["To", "Cc", "Subject"].iter().any(|name| self.values(name).len() > 1)
    }

    /// Returns the kind of automatic mail that this is, if any: a bounce, a list or an auto-reply.
    pub(crate) fn automatic_kind(&self) -> Option<&'static str> {
        let has = |name| !self.values(name).is_empty();
        let words = |name| {
            let all = self.values(name).join(" ").to_ascii_lowercase();
            let is_gap = |next: char| next.is_whitespace() || ",;(".contains(next);
            all.split(is_gap).filter(|word| !word.is_empty()).map(String::from).collect::<Vec<_>>()
        };
        let says =
            |name, wanted: &[&str]| words(name).iter().any(|it| wanted.contains(&it.as_str()));
        if says("Return-Path", &["<>"])
            || has("X-Failed-Recipients")
            || self.message.is_content_type("multipart", "report")
            || self.values("From").concat().to_ascii_lowercase().contains("mailer-daemon")
        {
            Some("a bounce or a report")
        } else if ["List-Id", "List-Post", "List-Unsubscribe"].into_iter().any(has)
            || says("Precedence", &["bulk", "list", "junk"])
        {
            Some("mail from a list")
        } else if words("Auto-Submitted").first().is_some_and(|word| word != "no")
            || ["X-Autoreply", "X-Autorespond"].into_iter().any(has)
            || says("Precedence", &["auto_reply"])
            || says("X-Auto-Response-Suppress", &["all"])
        {
            Some("automatic mail")
        } else {
            None
        }
    }
}

/// Strips a byte order mark and an mbox `From ` line.
pub(crate) fn without_envelope(raw: &[u8]) -> &[u8] {
    let raw = raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(raw).trim_ascii_start();
    let is_envelope = raw.strip_prefix(b"From ").is_some_and(|rest| !rest.starts_with(b":"));
    match raw.iter().position(|byte| *byte == b'\n') {
        Some(end) if is_envelope => &raw[end + 1..],
        _ => raw,
    }
}

/// Returns the message ids in `text` that are safe in a header, each in angle brackets.
pub(crate) fn message_ids(text: &str) -> Vec<String> {
    let bare: Vec<&str> = match text.contains('<') {
        true => text.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0)).collect(),
        false => text.split([' ', '\t', ',']).collect(),
    };
    let is_safe = |id: &&str| {
        (1..=MAX_ID_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'>')
    };
    trimmed(bare.into_iter().filter(is_safe).map(|id| format!("<{id}>")).collect())
}

/// Keeps the first id, which names the thread, and the latest.
fn trimmed(mut ids: Vec<String>) -> Vec<String> {
    if ids.len() > MAX_IDS {
        ids.drain(1..=ids.len() - MAX_IDS);
    }
    ids
}

fn addresses<'a, 'x: 'a>(lists: impl IntoIterator<Item = &'a Address<'x>>) -> Vec<String> {
    let all = lists.into_iter().flat_map(|list| list.iter()).filter_map(|entry| entry.address());
    // Only ASCII is lowercased: Unicode maps the Kelvin sign to `k`, which would allow spoofing.
    let plain = |address: &str| truncate(address.trim(), MAX_NAME_BYTES).to_ascii_lowercase();
    all.take(MAX_ADDRESSES).map(plain).collect()
}
