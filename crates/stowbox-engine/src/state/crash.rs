//! Named points, before and after each effect, at which the crash suite makes things go wrong.
//!
//! The upgrade tests also add a made-up migration here.
//!
//! Without the `crash-points` feature, which only the tests turn on, they compile to nothing.

use super::home::Home;

/// Does `effect` between the points `before-NAME` and `after-NAME`.
pub(crate) fn around<T>(home: &Home, name: &str, effect: impl FnOnce() -> T) -> T {
    point(home, "before", name);
    let result = effect();
    point(home, "after", name);
    result
}

/// Runs the program `crash-hook` that stands beside the state directory, if there is one, and waits.
#[cfg(feature = "crash-points")]
fn point(home: &Home, side: &str, name: &str) {
    let hook = home.path().with_file_name("crash-hook");
    if hook.exists() {
        let _ = std::process::Command::new(hook).arg(format!("{side}-{name}")).status();
    }
}

#[cfg(not(feature = "crash-points"))]
fn point(_: &Home, _: &str, _: &str) {}

/// Returns the file `next-migration.sql` beside the state directory, if there is one.
pub(super) fn next_migration(home: &Home) -> Option<String> {
    let read = || std::fs::read_to_string(home.path().with_file_name("next-migration.sql")).ok();
    cfg!(feature = "crash-points").then(read).flatten()
}
