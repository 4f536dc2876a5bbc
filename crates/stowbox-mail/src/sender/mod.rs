//! Decides whether a mail may start a run.

mod dkim;
mod results;

use stowbox_engine::Result;
use stowbox_engine::mail::{Account, Mailbox, check_address};

use crate::read::Heading;

/// How a mail came.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    /// From the machine's own user, who vouches for it.
    Local,
    /// From a server, where anyone can claim any address.
    Remote,
}

/// Says why a mail is ignored, if its headers are enough to tell.
pub(crate) fn objection(account: &Account, heading: &Heading, channel: Channel) -> Option<String> {
    let mail = &heading.mail;
    Some(if account.is_own_address(&mail.from) {
        "it is the agent's own mail".into()
    } else if let Some(kind) = heading.automatic_kind() {
        format!("it is {kind}")
    } else if heading.is_ambiguous() || check_address(&mail.from).is_err() {
        "it does not have exactly one plain address in From".into()
    } else if !account.hears_from(&mail.from) {
        format!("{} is not the owner, and not in `mail.senders`", mail.from)
    } else if channel == Channel::Remote && !account.is_recipient_of(mail) {
        // Otherwise anyone who has had a signed mail from the owner could pass it on.
        format!("{} is not in its To or Cc", account.address)
    } else {
        return None;
    })
}

/// Says why a mail may not be from its sender, unless the receiving server or DKIM vouches for it.
pub(crate) fn doubt(mailbox: &Mailbox, heading: &Heading, raw: &[u8]) -> Result<Option<String>> {
    let from = &heading.mail.from;
    let domain = from.rsplit('@').next().unwrap_or_default();
    // Any sender can add this header, but not above the receiving server's own.
    let topmost = heading.values("Authentication-Results").into_iter().next();
    let verdict = topmost.as_deref().zip(mailbox.settings.receiver.as_deref());
    let by_receiver = verdict
        .is_some_and(|(text, receiver)| results::vouch(text, receiver, domain))
        && dkim::all_cover(&mailbox.account, heading);
    let is_vouched = !heading.may_hide_a_header()
        && (by_receiver || dkim::vouches(mailbox, heading, raw, domain)?);
    Ok((!is_vouched).then(|| {
        format!("neither a DKIM signature nor `mail.receiver` vouches that it is from {from}")
    }))
}

/// Says whether `signer` may speak for `domain`, as itself or as its parent.
fn is_aligned(signer: &str, domain: &str) -> bool {
    let signer = signer.to_ascii_lowercase();
    signer == domain || (signer.contains('.') && domain.ends_with(&format!(".{signer}")))
}
