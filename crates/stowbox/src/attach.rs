//! Connects this process's stdio, terminal and signals to a command in a sandbox.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::{Arc, OnceLock};
use std::thread;

use clap::Args;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;
use stowbox_engine::{Cannot, Result, SessionControl, Stream, Terminal, Update, WindowSize};

use crate::context::Context;
use crate::stdin::Stdin;
use crate::ui::{Bar, Ui};

const END_OF_INPUT: &[u8] = b"\x04";
const DEFAULT_SIZE: WindowSize = WindowSize { rows: 24, columns: 80 };

#[derive(Args)]
pub(crate) struct TerminalChoice {
    /// Give the command a terminal, even if you are not on one
    #[arg(short = 't', long, help_heading = "Output")]
    pub(crate) tty: bool,
    /// Give the command pipes, even if you are on a terminal
    #[arg(short = 'T', long, conflicts_with = "tty", help_heading = "Output")]
    no_tty: bool,
}

impl TerminalChoice {
    /// A terminal merges the two outputs and rewrites line ends, so any redirection means pipes.
    pub(crate) fn resolve(&self, context: &Context) -> Option<Terminal> {
        let is_on_one = io::stdout().is_terminal() && io::stderr().is_terminal() && has_keyboard();
        (self.tty || (is_on_one && !self.no_tty && !context.ui.json)).then(|| Terminal {
            size: WindowSize::of(io::stdout()).filter(|size| size.rows > 0).unwrap_or(DEFAULT_SIZE),
            kind: context.variables.get("TERM").unwrap_or("xterm").to_owned(),
        })
    }
}

/// Whether stdin is a terminal that may be read. A background job would get `SIGTTIN`.
pub(crate) fn has_keyboard() -> bool {
    let is_background =
        tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
    io::stdin().is_terminal() && !is_background
}

/// What happens to the job on `SIGHUP`.
#[derive(Clone, Copy)]
pub(crate) enum OnHangUp {
    Ends,
    /// The job continues, and this process exits.
    Detaches,
    /// The job continues, and so does this process, which has work to do afterwards.
    Ignored,
}

/// The connection to a running command. Dropping it restores the terminal's mode.
pub(crate) struct Attached<'a> {
    /// Receives this process's signals.
    pub(crate) control: SessionControl,
    ui: &'a Ui,
    on_terminal: bool,
    guest_terminal: Arc<OnceLock<File>>,
    saved_mode: Option<Termios>,
    has_lost_output: bool,
    /// The progress bar for one of stowbox's own slow steps.
    bar: Option<Bar>,
}

impl<'a> Attached<'a> {
    /// Installs signal handlers: from here on, signals go to the job and do not end this process.
    pub(crate) fn new(ui: &'a Ui, on_terminal: bool, hang_up: OnHangUp) -> Result<Self> {
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH])
                .cannot("catch signals")?;
        let (control, guest_terminal) =
            (SessionControl::default(), Arc::<OnceLock<File>>::default());
        let (session, terminal) = (control.clone(), Arc::clone(&guest_terminal));
        thread::spawn(move || {
            for signal in &mut signals {
                match (signal, hang_up) {
                    (SIGWINCH, _) => terminal.get().into_iter().for_each(copy_window_size),
                    (SIGHUP, OnHangUp::Detaches) => {
                        session.detach();
                        std::process::exit(128 + SIGHUP);
                    }
                    (SIGHUP, OnHangUp::Ignored) => {}
                    _ => session.signal(signal),
                }
            }
        });
        Ok(Self {
            control,
            ui,
            on_terminal,
            guest_terminal,
            saved_mode: None,
            has_lost_output: false,
            bar: None,
        })
    }

    pub(crate) fn show(&mut self, update: Update) {
        let bar = self.bar.take().filter(|_| matches!(update, Update::Progress(_)));
        match update {
            Update::Admitted(_) => {}
            Update::Input(input) => self.feed(input),
            Update::Output(stream, bytes) => {
                let stream = if self.ui.json { Stream::Stderr } else { stream };
                // As in a pipeline, a command whose reader has gone is ended.
                if self.ui.try_write(stream, &bytes).is_err()
                    && !std::mem::replace(&mut self.has_lost_output, true)
                {
                    self.control.signal(SIGPIPE);
                }
            }
            Update::Event(event) => self.ui.event("", &event),
            Update::Note(note) => {
                self.restore_mode();
                self.ui.note(&note);
                self.bar = Some(Bar::start(!self.ui.quiet));
            }
            Update::Progress(progress) => {
                self.restore_mode();
                self.bar.insert(bar.unwrap_or_else(|| Bar::start(!self.ui.quiet))).reporter()(
                    progress,
                );
            }
        }
    }

    fn feed(&mut self, mut input: File) {
        if io::stdin().is_terminal() && !has_keyboard() {
            return;
        }
        let on_terminal = self.on_terminal;
        if on_terminal {
            copy_window_size(&input);
            let _ = input.try_clone().map(|terminal| self.guest_terminal.set(terminal));
            self.enter_raw_mode();
        }
        let ui = self.ui.clone();
        thread::spawn(move || {
            let warn = |error: &io::Error| ui.warn(&format!("the input is cut short: {error}"));
            // Not `io::copy`: its `splice` would hold the pipe's lock while it waits for our stdin.
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = Stdin.read(&mut buffer).inspect_err(warn) {
                input.write_all(&buffer[..count])?;
            }
            input.write_all(if on_terminal { END_OF_INPUT } else { &[] })
        });
    }

    fn enter_raw_mode(&mut self) {
        if let Ok(mut mode) = tcgetattr(io::stdin()) {
            self.saved_mode = Some(mode.clone());
            mode.make_raw();
            // If raw mode cannot be set, the terminal is used as it is.
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &mode);
        }
    }

    fn restore_mode(&mut self) {
        if let Some(mode) = self.saved_mode.take() {
            let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &mode);
        }
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.restore_mode();
    }
}

fn copy_window_size(guest_terminal: &File) {
    if let Some(size) = WindowSize::of(io::stdout()).filter(|size| size.rows > 0) {
        let _ = size.apply(guest_terminal);
    }
}
