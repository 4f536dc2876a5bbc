//! Tracks which secrets belong to a destination, and which of their values have been sent to it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use secrecy::{ExposeSecret, SecretString};
use stowbox_util::lock;

use super::{Secret, SecretScope, Transport};
use crate::mask::{Replacement, spellings};
use crate::{Destination, Error, HostRule, Masker};

const MIN_PLACEHOLDER_LENGTH: usize = 8;
/// How many values of one secret are remembered, as a login is refreshed.
const REMEMBERED_VALUES: usize = 4;
/// A shorter run of base64 could turn up by chance.
const MIN_BASE64_LENGTH: usize = 12;
/// A shorter model key is a dummy such as `ollama`, and masking it would garble the answers.
const MIN_MODEL_KEY_LENGTH: usize = 8;

#[derive(Default)]
pub(crate) struct Broker {
    secrets: Mutex<Vec<Arc<BrokeredSecret>>>,
}

pub(crate) struct BrokeredSecret {
    pub(crate) secret: Secret,
    /// The values sent lately, newest first. A host may echo one in any later response, so
    /// a secret shares them with the one that it replaced.
    sent: Arc<Mutex<VecDeque<SecretString>>>,
    knows_a_value: AtomicBool,
}

impl Broker {
    /// Replaces the secrets that `is_old` selects with `new`. On an error, nothing changes.
    pub(crate) fn replace(
        &self,
        is_old: impl Fn(&Secret) -> bool,
        new: Vec<Secret>,
    ) -> Result<(), Error> {
        let mut secrets = lock(&self.secrets);
        let (old, mut next): (Vec<_>, Vec<_>) =
            secrets.iter().cloned().partition(|it| is_old(&it.secret));
        for secret in new {
            check(&secret, &next)?;
            let same_name = old.iter().find(|it| it.secret.name == secret.name);
            let sent = same_name.map(|it| Arc::clone(&it.sent)).unwrap_or_default();
            next.push(Arc::new(BrokeredSecret {
                secret,
                sent,
                knows_a_value: AtomicBool::new(false),
            }));
        }
        *secrets = next;
        Ok(())
    }

    pub(crate) fn opened_hosts(&self) -> Vec<HostRule> {
        let secrets = lock(&self.secrets);
        let opening = secrets.iter().filter(|it| it.secret.opens_hosts());
        opening.flat_map(|it| it.secret.hosts.clone()).collect()
    }

    pub(crate) fn secrets_for(&self, destination: &Destination) -> Vec<Arc<BrokeredSecret>> {
        let belongs = |it: &&Arc<BrokeredSecret>| {
            it.secret.hosts.iter().any(|rule| rule.reach(destination).is_some())
        };
        lock(&self.secrets).iter().filter(belongs).cloned().collect()
    }
}

fn check(secret: &Secret, others: &[Arc<BrokeredSecret>]) -> Result<(), Error> {
    let Secret { name, placeholder, hosts, .. } = secret;
    if hosts.iter().any(HostRule::is_public) {
        return Err(Error::PublicSecret { name: name.clone() });
    }
    let mut others = others.iter().map(|it| &it.secret.placeholder);
    if placeholder.len() < MIN_PLACEHOLDER_LENGTH
        || !placeholder.bytes().all(|byte| byte.is_ascii_graphic())
        || others.any(|other| other.contains(placeholder) || placeholder.contains(other))
    {
        return Err(Error::BadPlaceholder { name: name.clone() });
    }
    Ok(())
}

impl BrokeredSecret {
    pub(crate) fn needs_tls_termination(&self) -> bool {
        self.secret.transport == Transport::Https
    }

    pub(crate) fn knows_a_value(&self) -> bool {
        self.knows_a_value.load(Ordering::Acquire)
    }

    pub(crate) fn remember(&self, value: &SecretString) {
        if matches!(self.secret.scope, SecretScope::Header(_)) {
            return;
        }
        let mut sent = lock(&self.sent);
        sent.retain(|old| old.expose_secret() != value.expose_secret());
        sent.push_front(value.clone());
        sent.truncate(REMEMBERED_VALUES);
        self.knows_a_value.store(true, Ordering::Release);
    }
}

/// Returns a masker that turns echoes of `secrets` back into placeholders. `undo` holds the
/// exact reversals of what was swapped in the request at hand.
pub(crate) fn echo_masker(
    secrets: &[Arc<BrokeredSecret>],
    mut undo: Vec<Replacement>,
) -> Result<Masker, Error> {
    for BrokeredSecret { secret, sent, .. } in secrets.iter().map(Arc::as_ref) {
        for value in lock(sent).iter().map(ExposeSecret::expose_secret) {
            if matches!(secret.scope, SecretScope::Model) && value.len() < MIN_MODEL_KEY_LENGTH {
                undo.retain(|(echo, _)| echo != value.as_bytes());
                continue;
            }
            let forms = spellings(value).chain(base64_cores(value));
            undo.extend(forms.map(|form| (form, secret.placeholder.clone().into())));
        }
    }
    Masker::replacing(undo)
}

/// Returns the runs of base64 that `value` alone determines, at each of the three offsets that
/// the user name of Basic auth can give it.
fn base64_cores(value: &str) -> impl Iterator<Item = Vec<u8>> {
    let cores = (0..3).filter_map(|skipped| {
        let rest = value.as_bytes().get(skipped..)?;
        Some(BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]).into_bytes())
    });
    cores.filter(|core| core.len() >= MIN_BASE64_LENGTH)
}
