//! What goes into a run's trace besides its steps, and what must not.

use std::iter::once;

use secrecy::ExposeSecret;
use stowbox_egress::Masker;
use stowbox_git::Credential;
use stowbox_model::record::{Record, State};
use tracing::{info, warn};

use crate::config::credentials::Credentials;
use crate::state::home::Home;
use crate::state::trace::{Trace, secrets_in};

/// Opens the trace of a run whose output `masker` masks.
pub(super) fn open(
    home: &Home,
    record: &Record,
    credentials: Credentials,
    masker: Masker,
) -> Trace {
    let trace = Trace::new(home, &record.id, masker, move || {
        let known = credentials.secret_values().map(|(name, value, _)| (name, value));
        let login = (credentials.from_url.clone()).map(|(user, password)| Credential {
            username: user.into(),
            password: password.into(),
        });
        let from_url =
            login.iter().filter_map(|it| Some(("token", it.as_token()?.expose_secret())));
        let known = known.chain(from_url).map(|(name, value)| (name.into(), value.into()));
        known.chain(secrets_in(&credentials.variables)).collect()
    });
    // A done run's trace may have expired, and nothing would delete a new one.
    if record.state != State::Done {
        trace.create();
    }
    trace
}

/// Logs a commit that changed the run's state, or gave it an error.
pub(super) fn log_change(trace: &Trace, old: &Record, new: &Record) {
    let _span = trace.span().entered();
    if old.state != new.state {
        let ending = new.ending.map(|ending| ending.as_str());
        info!(ending, exit_code = new.exit_code, "the run is {}", new.state.as_str());
    }
    if let Some(error) = new.error.as_ref().filter(|_| old.error != new.error) {
        warn!(%error, "the run failed");
    }
    if let Some(error) = &new.delivery_error
        && (old.state != new.state || old.delivery_error != new.delivery_error)
    {
        warn!(%error, "the work is not delivered");
    }
}

/// Masks the record's errors and warnings, which may quote a remote's hook or the user's command.
pub(crate) fn mask_record(trace: &Trace, record: &mut Record) {
    let errors = record.error.iter_mut().chain(&mut record.delivery_error);
    let texts = errors.flat_map(|error| once(&mut error.message).chain(&mut error.hint));
    for text in texts.chain(&mut record.warnings) {
        *text = trace.mask(text);
    }
}
