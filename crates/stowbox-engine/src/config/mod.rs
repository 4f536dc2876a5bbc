//! What the user has set up: settings, secrets, credentials, and the host paths that they name.

pub(crate) mod credentials;
pub(crate) mod exposed;
pub(crate) mod github_app;
pub(crate) mod host_paths;
pub mod http;
pub(crate) mod known_forges;
pub(crate) mod private_keys;
pub(crate) mod request_paths;
pub(crate) mod secrets;
pub mod settings;
