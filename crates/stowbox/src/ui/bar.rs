//! A progress bar on stderr, which shows only once a command has taken a second.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use stowbox_engine::StageProgress;
use stowbox_util::lock;

const DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// A progress bar. Dropping it clears it.
pub(crate) struct Bar(Arc<Mutex<BarState>>);

#[derive(Default)]
struct BarState {
    latest: Option<StageProgress>,
    shown: Option<ProgressBar>,
    is_finished: bool,
}

impl Bar {
    /// Starts the delay before the bar shows. Nothing is drawn unless stderr is a terminal.
    pub(crate) fn start(is_wanted: bool) -> Self {
        let state = Arc::<Mutex<BarState>>::default();
        if is_wanted && io::stderr().is_terminal() {
            let state = Arc::clone(&state);
            thread::spawn(move || {
                thread::sleep(DELAY);
                while lock(&state).draw() {
                    thread::sleep(TICK);
                }
            });
        }
        Self(state)
    }

    pub(crate) fn reporter(&self) -> impl Fn(StageProgress) + Send + Sync + 'static {
        let state = Arc::clone(&self.0);
        move |report| lock(&state).latest = Some(report)
    }

    /// Keeps the bar off the screen while `print` runs.
    pub(crate) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &lock(&self.0).shown {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    pub(crate) fn finish(&self) {
        let mut state = lock(&self.0);
        state.is_finished = true;
        state.shown.take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.finish();
    }
}

impl BarState {
    /// Draws the bar. Returns `false` once it is finished.
    fn draw(&mut self) -> bool {
        if self.is_finished {
            return false;
        }
        let template = match self.latest.as_ref().map(|report| (report.counts_bytes, report.total))
        {
            Some((true, Some(_))) => "{spinner} {msg} {wide_bar} {bytes}/{total_bytes}",
            Some((true, None)) => "{spinner} {msg} {bytes}",
            Some((false, Some(_))) => "{spinner} {msg} {wide_bar} {pos}/{len}",
            _ => "{spinner} working",
        };
        let bar = self.shown.get_or_insert_with(ProgressBar::new_spinner);
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        if let Some(StageProgress { stage, done, total, .. }) = self.latest.clone() {
            bar.update(|state| {
                state.set_len(total.unwrap_or(done));
                state.set_pos(done);
            });
            bar.set_message(stage);
        }
        bar.tick();
        true
    }
}
