//! Mail accounts, their settings, and the records of messages.

pub mod account;
pub mod address;
pub mod records;
pub mod settings;
