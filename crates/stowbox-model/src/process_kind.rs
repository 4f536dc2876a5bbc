//! The first arguments by which stowbox starts itself as one of its internal processes.

/// A keeper on this machine.
pub const KEEPER_ARGUMENT: &str = "__keeper";
/// A keeper in a pod.
pub const POD_KEEPER_ARGUMENT: &str = "__adopter";
/// A command that Landlock confines.
pub const LANDLOCK_ARGUMENT: &str = "__cell";
/// A guest.
pub const GUEST_ARGUMENT: &str = "__guest";
/// A background sweeper.
pub const SWEEPER_ARGUMENT: &str = "__sweeper";
