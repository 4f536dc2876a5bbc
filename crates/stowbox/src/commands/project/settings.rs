//! `init`, `trust` and `config`.

use std::fmt::Write;
use std::io::{self, IsTerminal};

use clap::{Args, Subcommand};
use serde_json::json;
use stowbox_engine::settings::{self, KeyChange, Proposal};
use stowbox_engine::{Engine, Error, ErrorKind, Result, Stream};

use crate::context::Context;
use crate::question::{can_ask, confirm};
use crate::ui::{Ui, columns, printable};

const QUESTION: &str = "Trust these settings?";

pub(super) fn init(ui: &Ui, engine: &Engine) -> Result<()> {
    let written = engine.settings().init()?;
    ui.note(&format!("Wrote and trusted {}.", written.path.display()));
    ui.result(&written, || describe(&written))
}

#[derive(Args)]
#[command(after_help = "Examples:\n  stowbox trust\n  stowbox trust --revoke")]
pub(crate) struct Trust {
    /// Do not ask first on a terminal
    #[arg(short, long)]
    yes: bool,
    /// Stop trusting it
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
}

impl Trust {
    pub(super) fn run(self, ui: &Ui, engine: &Engine) -> Result<()> {
        if self.revoke {
            let (path, was_trusted) = engine.settings().revoke_trust()?;
            let state = if was_trusted { "is no longer" } else { "was not" };
            ui.note(&format!("{} {state} trusted.", path.display()));
            return ui.result(
                &json!({"path": path.to_string_lossy(), "revoked": was_trusted}),
                String::new,
            );
        }
        let proposal = engine.settings().propose_trust()?;
        ui.result(&proposal, || describe(&proposal))?;
        if !self.yes
            && io::stdin().is_terminal()
            && io::stderr().is_terminal()
            && !confirm(ui, QUESTION)?
        {
            return Err(Error::new(ErrorKind::Failed, "the file was not trusted"));
        }
        engine.settings().trust(&proposal)?;
        ui.note(&format!("Trusted {}.", proposal.path.display()));
        Ok(())
    }
}

/// On a terminal, shows the changes in an untrusted settings file and asks whether to trust it.
/// Without a yes, any command that needs the settings fails.
pub(crate) fn offer_trust(context: &Context) -> Result<()> {
    if !can_ask() {
        return Ok(());
    }
    let (ui, engine) = (&context.ui, context.local_engine()?);
    let Some(fault) = engine.settings().untrusted_settings()? else { return Ok(()) };
    let proposal = engine.settings().propose_trust()?;
    let shown = format!("{}:\n{}", printable(&fault), describe_changes(&proposal));
    ui.write(Stream::Stderr, shown.as_bytes())?;
    if confirm(ui, QUESTION)? { engine.settings().trust(&proposal) } else { Ok(()) }
}

fn describe(proposal: &Proposal) -> String {
    let lines =
        proposal.settings.iter().map(|it| format!("{} = {}\n", it.key.escape_debug(), it.value));
    printable(&(lines.collect::<String>() + &notes(proposal)))
}

/// Describes only what differs from the file as it was trusted, where that is known.
fn describe_changes(proposal: &Proposal) -> String {
    let Some(changes) = &proposal.changes else { return describe(proposal) };
    let mut text = String::new();
    for setting in &proposal.settings {
        if let Some(change) = changes.get(&setting.key) {
            let word = if *change == KeyChange::Added { "added:  " } else { "changed:" };
            let _ = writeln!(text, "{word} {} = {}", setting.key.escape_debug(), setting.value);
        }
    }
    for (key, _) in changes.iter().filter(|(_, change)| **change == KeyChange::Removed) {
        let _ = writeln!(text, "removed: {}", key.escape_debug());
    }
    if changes.is_empty() {
        text += "Every key has the value that it had.\n";
    }
    printable(&(text + &notes(proposal)))
}

fn notes(Proposal { settings, links, .. }: &Proposal) -> String {
    let mut text = String::new();
    for (named, target) in links {
        let _ = writeln!(text, "note: {named:?} leads to {target:?}");
    }
    if settings.iter().any(|setting| setting.key == "on_finish") {
        text += "note: on_finish runs outside the sandbox, as you. Trust does not cover the scripts that it calls.\n";
    }
    text
}

#[derive(Subcommand)]
pub(crate) enum Config {
    /// Show each setting in force, and where it came from
    #[command(after_help = "Example:\n  stowbox config show")]
    Show,
    /// Print the JSON Schema of a settings file, for editors
    #[command(after_help = "Example:\n  stowbox config schema > stowbox.schema.json")]
    Schema,
}

impl Config {
    pub(super) fn run(self, ui: &Ui, engine: &Engine) -> Result<()> {
        match self {
            Self::Show => {
                let settings = engine.settings().shown()?;
                let header = ["KEY", "FROM", "VALUE"].map(String::from);
                let rows = (settings.iter()).map(|setting| {
                    [setting.key.clone(), setting.source.clone(), setting.value.to_string()]
                });
                ui.result(&settings, || columns([header].into_iter().chain(rows)))
            }
            Self::Schema => {
                let schema = settings::schema();
                ui.result(&schema, || format!("{schema:#}\n"))
            }
        }
    }
}
