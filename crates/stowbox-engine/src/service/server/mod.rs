//! What a server needs of the engine: authentication, tokens, previews, the queue and webhooks.

mod authenticator;
mod previews;
mod queue;
mod tokens;
mod webhook;

pub use super::runs::client_lock::ClientLock;
pub use authenticator::Authenticator;
pub use previews::{PREVIEW_TOKEN, Preview, PreviewHost, PreviewRequest, Previews};
pub use queue::Queue;
pub use stowbox_model::page::RunFilter;
pub use stowbox_model::server::policy::{CallerPolicy, ForgeSite};
pub use stowbox_model::server::settings::{PreviewSite, ServerSettings};
pub use stowbox_model::server::token::Token;
pub use tokens::{NewToken, TokenRequest, Tokens, is_same_secret};
pub use webhook::{WebhookSecret, WebhookSender};
