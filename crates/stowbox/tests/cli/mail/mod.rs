//! An agent that can be written to, with real Dovecot and Mailpit. Resend and the model are fakes.

mod conversation;
mod crash;
mod dashboard;
mod imap;
mod intake;
mod office;
mod outbox;
mod resend;
mod senders;
mod server;
