//! `checkout`, and `diff` with no checkpoint: a thread's work, without leaving the terminal.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;
use stowbox_engine::{Record, Result, Stream, Switched};

use super::Status;
use crate::context::Context;
use crate::ui::printable;

#[derive(Args)]
#[command(after_help = "Example:\n  stowbox checkout 3f2a")]
pub(crate) struct Checkout {
    /// Any run of the thread, or its pull request's URL
    id: String,
}

impl Checkout {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let runs: Vec<Record> = context.dispatch(
            |engine| engine.review().runs(&self.id),
            |server| server.list(&["runs", &self.id, "thread"], &()),
        )?;
        let switched = context.local_engine()?.review().check_out(&runs)?;
        let Switched { branch, commit, replaced } = &switched;
        let was = replaced.as_ref().map(|old| format!("; the thread has replaced {}", old.short()));
        let ui = &context.ui;
        ui.note(&format!("Switched to {branch}, at {}{}", commit.short(), was.unwrap_or_default()));
        ui.result(&switched, String::new).map(|()| 0)
    }
}

pub(super) fn diff(context: &Context, id: &str) -> Result<Status> {
    let ui = &context.ui;
    let patch =
        context.dispatch(|engine| engine.review().patch(id), |server| server.thread_patch(id))?;
    if patch.is_empty() {
        ui.note("The thread has changed nothing");
    }
    if ui.json || io::stdout().is_terminal() {
        let text = String::from_utf8_lossy(&patch);
        ui.result(&json!({"patch": text}), || printable(&without_binary_data(&text)))?;
    } else {
        ui.write(Stream::Stdout, &patch)?;
    }
    Ok(0)
}

/// Drops what follows each `GIT binary patch`, which only `git apply` can read.
fn without_binary_data(patch: &str) -> String {
    let mut is_binary = false;
    let is_shown = |line: &&str| {
        is_binary &= !line.starts_with("diff --git ");
        let is_shown = !is_binary;
        is_binary |= *line == "GIT binary patch\n";
        is_shown
    };
    patch.split_inclusive('\n').filter(is_shown).collect()
}
