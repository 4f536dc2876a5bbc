//! Verifies a mail's DKIM signatures.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::Instant;

use mail_auth::common::parse::TxtRecordParser;
use mail_auth::common::verify::DomainKey;
use mail_auth::dkim::Signature;
use mail_auth::{
    AuthenticatedMessage, DkimResult, DnsError, MessageAuthenticator, Parameters, ResolverCache,
    Txt,
};
use stowbox_engine::mail::{Account, Mailbox};
use stowbox_engine::{Cannot, Error, ErrorKind, Result};

use super::is_aligned;
use crate::read::Headers;

/// The cap on checked signatures, since each costs a DNS lookup.
const MAX_SIGNATURES: usize = 4;

/// Whether the mail has a valid signature of `domain` that covers the header naming this agent.
pub(super) fn is_signed_by(
    mailbox: &Mailbox,
    headers: &Headers,
    raw: &[u8],
    domain: &str,
) -> Result<bool> {
    let counts = |signature: &Signature| {
        is_aligned(&signature.d, domain) && covers(signature, &mailbox.account, headers)
    };
    // This strict reading refuses a signature that covers only the start of the body.
    let Some(mut message) = AuthenticatedMessage::parse(raw) else { return Ok(false) };
    message.dkim_headers.retain(|header| counts(&header.header));
    message.dkim_headers.truncate(MAX_SIGNATURES);
    if message.dkim_headers.is_empty() {
        return Ok(false);
    }

    let keys = Keys::of(mailbox);
    crate::util::runtime()?.block_on(async {
        let authenticator = match keys.0.is_empty() {
            true => MessageAuthenticator::new_system_conf(),
            false => MessageAuthenticator::new(Default::default(), Default::default()),
        };
        let parameters = Parameters::new(&message).with_txt_cache(&keys);
        let outputs = authenticator.cannot("set up DNS")?.verify_dkim(parameters).await;
        let mut results = outputs.iter().map(|output| output.result());
        if results.clone().any(|result| *result == DkimResult::Pass) {
            return Ok(true);
        }
        match results.find(|result| matches!(result, DkimResult::TempError(_))) {
            Some(_) => Err(Error::new(
                ErrorKind::Temporary,
                format_args!("cannot look up the DKIM key of {domain}"),
            )),
            None => Ok(false),
        }
    })
}

/// Whether every signature covers the required headers. `Authentication-Results` does not say.
pub(super) fn all_cover(account: &Account, headers: &Headers) -> bool {
    let parsed =
        headers.values("DKIM-Signature").into_iter().map(|text| Signature::parse(text.as_bytes()));
    parsed.flatten().all(|signature| covers(&signature, account, headers))
}

/// Whether a signature covers `From`, `Subject` and the header that names the agent.
fn covers(signature: &Signature, account: &Account, headers: &Headers) -> bool {
    let has = |name| signature.h.iter().any(|signed| signed.eq_ignore_ascii_case(name));
    let is_in_to = headers.mail.to.iter().any(|address| account.is_own_address(address));
    has("from")
        && has(if is_in_to { "to" } else { "cc" })
        && (has("subject") || headers.mail.subject.is_empty())
}

/// The records of `mail.dkim`. If there are any, they answer every lookup.
struct Keys(HashMap<Box<str>, Txt>);

impl Keys {
    fn of(mailbox: &Mailbox) -> Self {
        let record = |(name, text): (&String, &String)| {
            (name.as_str().into(), DomainKey::parse(text.as_bytes()).into())
        };
        Self(mailbox.settings.dkim.iter().map(record).collect())
    }
}

impl ResolverCache<Box<str>, Txt> for Keys {
    fn get<Q: Hash + Eq + ?Sized>(&self, name: &Q) -> Option<Txt>
    where
        Box<str>: Borrow<Q>,
    {
        let missing = Txt::Error(mail_auth::Error::Dns(DnsError::InvalidRecordType));
        (!self.0.is_empty()).then(|| self.0.get(name).cloned().unwrap_or(missing))
    }

    fn remove<Q: Hash + Eq + ?Sized>(&self, _: &Q) -> Option<Txt>
    where
        Box<str>: Borrow<Q>,
    {
        None
    }

    fn insert(&self, _: Box<str>, _: Txt, _: Instant) {}
}
