//! What is stored: the state directory, its locks, the database, sealing and logs.

pub(crate) mod crash;
pub(crate) mod database;
pub(crate) mod home;
pub(crate) mod log;
pub(crate) mod postgres;
pub(crate) mod seal;
pub(crate) mod trace;
pub(crate) mod value;
pub(crate) mod versioned_file;
