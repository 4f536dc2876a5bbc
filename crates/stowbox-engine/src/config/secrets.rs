//! Stored secrets, for one project or for all.
//!
//! A value is sealed under its name and project, so it opens under no other. No public call
//! returns one, and no error holds one.

use secrecy::SecretString;
use stowbox_egress::HostRule;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::secret::{SecretSummary, SecretValue};

use crate::state::database::Database;
use crate::state::home::Home;
use crate::state::seal::Seal;

/// A secret with its value.
pub(crate) struct StoredSecret {
    pub(crate) name: String,
    /// Whether every project can use it.
    pub(super) is_global: bool,
    pub(crate) value: SecretString,
    pub(crate) hosts: Vec<HostRule>,
    pub(crate) is_exposed: bool,
}

/// Returns the project's own secret of that name, or else the one of every project, as it is now.
pub(crate) fn find(home: &Home, project: Option<&str>, name: &str) -> Result<Option<StoredSecret>> {
    let stored = |(SecretSummary { name, project, hosts, is_exposed, .. }, value): (_, String)| {
        StoredSecret { name, is_global: project.is_none(), value: value.into(), hosts, is_exposed }
    };
    Ok(reveal(home, project, name)?.map(stored))
}

/// Returns what [`find`] does, in a form that can be sent.
pub(crate) fn reveal(home: &Home, project: Option<&str>, name: &str) -> Result<SecretValue> {
    if let Some(source) = &home.capabilities().secrets {
        return source.secret(home, name);
    }
    let Some((summary, sealed)) = Database::open(home)?.secret(project, name)? else {
        return Ok(None);
    };
    let label = summary.label();
    let value = String::from_utf8(Seal::open(home)?.reveal(&label, &sealed)?)
        .cannot(format_args!("read {label}"))?;
    Ok(Some((summary, value)))
}
