//! The content of one part of a message.

use std::borrow::Cow;

use mail_parser::parsers::MessageStream;
use mail_parser::{Encoding, MessagePart};

/// Returns a part's own bytes. The parser would convert those of a text file to UTF-8.
pub(super) fn bytes_of<'a>(raw: &'a [u8], part: &'a MessagePart) -> Cow<'a, [u8]> {
    let span = part.offset_body as usize..part.offset_end as usize;
    let Some(encoded) = raw.get(span).filter(|_| part.is_text()) else {
        return part.contents().into();
    };
    match part.encoding {
        Encoding::None => encoded.into(),
        Encoding::Base64 => MessageStream::new(encoded).decode_base64_mime(b"").1,
        Encoding::QuotedPrintable => {
            MessageStream::new(encoded).decode_quoted_printable_mime(b"").1
        }
    }
}
