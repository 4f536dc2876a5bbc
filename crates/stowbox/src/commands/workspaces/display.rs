//! Progress bars, counts and sizes, as the workspace commands show them.

use stowbox_engine::Engine;

use crate::ui::{Bar, Ui};

/// Terminal output that suspends the progress bar while it prints.
pub(super) struct ProgressUi<'a> {
    pub(super) ui: &'a Ui,
    /// The local engine, even with a server: it checks the paths of downloads and uploads.
    pub(super) engine: &'a Engine,
    pub(super) bar: Bar,
}

impl ProgressUi<'_> {
    pub(super) fn note(&self, note: &str) {
        self.bar.suspend(|| self.ui.note(note));
    }

    /// Prints a warning, even with `--quiet`.
    pub(super) fn warn(&self, warning: &str) {
        self.bar.suspend(|| self.ui.warn(warning));
    }

    /// Removes the bar, and returns the `Ui` for printing the result.
    pub(super) fn finish(&self) -> &Ui {
        self.bar.finish();
        self.ui
    }
}

/// Counts things, as in `1 file` and `2 files`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}
