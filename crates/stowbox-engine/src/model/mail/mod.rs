//! Mail accounts, their settings, and the records of messages.

pub(crate) mod account;
pub(crate) mod address;
pub(crate) mod records;
pub(crate) mod settings;
pub(crate) mod turn;
