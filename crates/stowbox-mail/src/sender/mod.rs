//! Decides whether a mail may start a run.

mod alignment;
mod dkim;
mod results;

use stowbox_engine::Result;
use stowbox_engine::mail::{Account, Mailbox, check_address};

use crate::read::Headers;
use alignment::is_aligned;

/// Where a mail came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// From the local user, who is trusted.
    Local,
    /// From a server, where anyone can claim any address.
    Remote,
}

/// Returns the reason, if any, to ignore a mail from its headers alone.
pub(crate) fn reason_to_ignore(
    account: &Account,
    headers: &Headers,
    origin: Origin,
) -> Option<String> {
    let mail = &headers.mail;
    Some(if account.is_own_address(&mail.from) {
        "it is the agent's own mail".into()
    } else if let Some(kind) = headers.automatic_kind() {
        format!("it is {kind}")
    } else if headers.is_ambiguous() || check_address(&mail.from).is_err() {
        "it does not have exactly one plain address in From".into()
    } else if !account.accepts_from(&mail.from) {
        format!("{} is not the owner, and not in `mail.senders`", mail.from)
    } else if origin == Origin::Remote && !account.is_recipient_of(mail) {
        // Otherwise anyone could replay a signed mail that the owner sent to someone else.
        format!("{} is not in its To or Cc", account.address)
    } else {
        return None;
    })
}

/// Returns a reason unless DKIM or the receiving server authenticates the sender.
pub(crate) fn authentication_failure(
    mailbox: &Mailbox,
    headers: &Headers,
    raw: &[u8],
) -> Result<Option<String>> {
    let from = &headers.mail.from;
    let domain = from.rsplit('@').next().unwrap_or_default();
    // Only the topmost header counts: a sender can forge others, but not above the receiver's own.
    let topmost = headers.values("Authentication-Results").into_iter().next();
    let verdict = topmost.as_deref().zip(mailbox.settings.receiver.as_deref());
    let by_receiver = verdict
        .is_some_and(|(text, receiver)| results::authenticates(text, receiver, domain))
        && dkim::all_cover(&mailbox.account, headers);
    let is_authentic = !headers.may_hide_a_header()
        && (by_receiver || dkim::is_signed_by(mailbox, headers, raw, domain)?);
    Ok((!is_authentic).then(|| {
        format!("neither a DKIM signature nor `mail.receiver` vouches that it is from {from}")
    }))
}
