//! Progress messages for the user.

/// A callback that shows a progress message.
pub type Notes<'a> = &'a (dyn Fn(&str) + Sync);
