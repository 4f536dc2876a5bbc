//! The first arguments by which stowbox starts itself as one of its internal processes.

pub(crate) const KEEPER_ARGUMENT: &str = "__keeper";
pub(crate) const POD_KEEPER_ARGUMENT: &str = "__adopter";
pub(crate) const LANDLOCK_ARGUMENT: &str = "__cell";
pub(crate) const GUEST_ARGUMENT: &str = "__guest";
pub(crate) const SWEEPER_ARGUMENT: &str = "__sweeper";
