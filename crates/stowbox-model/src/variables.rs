//! The caller's environment, as a value. The engine never reads the process's own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What git, a forge or a bucket may need in order to deliver a run after its caller has gone.
const DELIVERY_NAMES: &[&str] = &[
    "ALL_PROXY",
    "CURL_CA_BUNDLE",
    "DBUS_SESSION_BUS_ADDRESS",
    "GL_HOST",
    "GNUPGHOME",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "LOGNAME",
    "NODE_EXTRA_CA_CERTS",
    "NO_PROXY",
    "PATH",
    "USER",
];
const DELIVERY_PREFIXES: &[&str] = &["GH_", "GIT", "SSH_", "SSL_CERT_", "STOWBOX_", "XDG_"];

/// Environment variables. They hold keys, so they have no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    /// Returns a variable's value, unless it is missing or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns a variable as a path.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    /// Returns the variables that delivery needs, which are sealed with the run.
    pub fn for_delivery(&self) -> Self {
        let is_needed = |name: &str| {
            DELIVERY_NAMES.contains(&name.to_ascii_uppercase().as_str())
                || stowbox_snapshot::Bucket::reads_variable(name)
                || DELIVERY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        Self(self.0.clone().into_iter().filter(|(name, _)| is_needed(name)).collect())
    }
}
