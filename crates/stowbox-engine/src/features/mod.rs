//! E2B sandboxes and mail. Each is built on the service layer, which knows neither.

pub mod e2b;
pub mod mail;
