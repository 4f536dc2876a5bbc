//! `init`, `trust` and `config`.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader, IsTerminal};

use clap::{Args, Subcommand};
use serde_json::json;
use stowbox_engine::settings::{self, Proposal};
use stowbox_engine::{Attempt, Engine, Error, ErrorKind, Result, Stream};

use crate::stdin::Stdin;
use crate::ui::{Ui, columns, printable};

pub(super) fn init(ui: &Ui, engine: &Engine) -> Result<()> {
    let written = engine.init()?;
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
            let (path, was_trusted) = engine.revoke_trust()?;
            let state = if was_trusted { "is no longer" } else { "was not" };
            ui.note(&format!("{} {state} trusted.", path.display()));
            return ui.result(
                &json!({"path": path.to_string_lossy(), "revoked": was_trusted}),
                String::new,
            );
        }
        let proposal = engine.propose_trust()?;
        ui.result(&proposal, || describe(&proposal))?;
        if !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal() {
            confirm(ui)?;
        }
        engine.trust(&proposal)?;
        ui.note(&format!("Trusted {}.", proposal.path.display()));
        Ok(())
    }
}

fn confirm(ui: &Ui) -> Result<()> {
    ui.write(Stream::Stderr, b"Trust these settings? [y/N] ")?;
    let mut answer = String::new();
    BufReader::new(Stdin).read_line(&mut answer).cannot("read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(ErrorKind::Failed, "the file was not trusted")),
    }
}

fn describe(Proposal { settings, links, .. }: &Proposal) -> String {
    let mut text = String::new();
    for setting in settings {
        let _ = writeln!(text, "{} = {}", setting.key.escape_debug(), setting.value);
    }
    for (named, target) in links {
        let _ = writeln!(text, "note: {named:?} leads to {target:?}");
    }
    if settings.iter().any(|setting| setting.key == "on_finish") {
        text += "note: on_finish runs outside the sandbox, as you. Trust does not cover the scripts that it calls.\n";
    }
    printable(&text)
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
                let settings = engine.settings()?;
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
