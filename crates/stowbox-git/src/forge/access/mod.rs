//! Getting access to a forge: what a site is, a GitHub App's tokens, the user's fork, and what a
//! token may do.

mod app;
mod app_key;
mod fork;
mod obstacle;
mod probe;
mod recognize;

pub use app::{AppNeeds, GitHubApp, Installation, InstallationToken};
pub use app_key::{AppKey, KeyError};
pub use fork::find_or_create_fork;
pub use obstacle::{Obstacle, TokenKind};
pub use probe::Probe;
pub use recognize::recognize;
