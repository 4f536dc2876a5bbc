//! Reads a mailbox, gives each message to an agent, and sends what it writes.

#![forbid(unsafe_code)]
