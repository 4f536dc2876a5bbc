//! Mail agents: each received mail gets a turn of the agent, and its replies are sent.
//!
//! Every step starts from the engine's mail store and ends in a commit to it, so any process may
//! die anywhere and any other go on. The mail store is outside every workspace, where no rewind
//! reaches it.
//!
//! Invariants: a mail is stored before it is acknowledged; it counts as answered only in the commit
//! that stores its answer; and an answer is stored, with its `Message-ID`, before it is sent.

#![forbid(unsafe_code)]

mod flush;
mod imap;
mod intake;
mod log;
mod memory;
mod message;
mod outbox;
mod read;
mod resend;
mod sender;
mod smtp;
mod text;
mod turn;
mod util;
mod watch;
mod webhook;
mod worker;
mod workspace_files;

pub use flush::flush;
pub use intake::{Receipt, receive};
pub use log::Log;
pub use memory::{memory, set_memory};
pub use outbox::{retry, retry_all};
pub use util::agents;
pub use watch::watch;
pub use webhook::{Webhook, receive_webhook};
pub use worker::FlushReport;
