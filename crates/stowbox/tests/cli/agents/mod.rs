//! The four real agents against the scripted model, and what they are given.

mod credentials;
mod fetches;
mod injection;
mod memory;
mod providers;
mod secrets;
mod suite;
