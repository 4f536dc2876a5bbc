//! Progress messages for the user.

/// Tells whoever is watching what is being done.
pub type Notes<'a> = &'a (dyn Fn(&str) + Sync);
