//! An outgoing mail in the form that SMTP and Resend both take.

use stowbox_engine::mail::{Account, Outgoing};

use crate::read::File;

/// A complete outgoing mail, as a transport needs it.
pub(crate) struct OutgoingMessage<'a> {
    pub(crate) account: &'a Account,
    pub(crate) mail: &'a Outgoing,
    pub(crate) body: &'a str,
    pub(crate) files: &'a [File],
}

impl OutgoingMessage<'_> {
    /// Returns the headers that suppress auto-replies (RFC 3834), which prevents mail loops.
    pub(crate) fn auto_reply_headers(&self) -> [(&'static str, &'static str); 2] {
        let kind = if self.mail.in_reply_to.is_some() { "auto-replied" } else { "auto-generated" };
        [("Auto-Submitted", kind), ("X-Auto-Response-Suppress", "All")]
    }
}
