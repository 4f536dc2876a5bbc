//! The commands about this machine.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use clap::Subcommand;
use clap_complete::Shell;
use stowbox_engine::{Cannot, Check, Result, Stream, Verdict};

use super::Status;
use crate::context::Context;

#[derive(Subcommand)]
pub(crate) enum MachineCommand {
    /// Check that this machine has what stowbox needs, and say how to fix what it lacks
    #[command(after_help = "Example:\n  stowbox doctor")]
    Doctor,
    /// Print a completion script
    #[command(after_help = "Example:\n  source <(stowbox completions bash)")]
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
    /// Write a man page for each command
    #[command(after_help = "Example:\n  stowbox man ~/.local/share/man/man1")]
    Man {
        /// The folder to write them in
        dir: PathBuf,
    },
}

impl MachineCommand {
    pub(super) fn run(
        self,
        context: &Context,
        definition: fn() -> clap::Command,
    ) -> Result<Status> {
        match self {
            Self::Doctor => {
                let checks = context.dispatch(
                    |engine| engine.host().doctor(),
                    |server| server.get(&["doctor"], &()),
                )?;
                context.ui.result(&checks, || checks.iter().map(describe).collect())?;
                Ok(checks.iter().any(|check| check.verdict == Verdict::Missing).into())
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition(), "stowbox", &mut script);
                context.ui.write(Stream::Stdout, &script).map(|()| 0)
            }
            Self::Man { dir } => fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(definition(), &dir))
                .cannot(format_args!("write in {}", dir.display()))
                .map(|()| 0),
        }
    }
}

fn describe(check: &Check) -> String {
    let verdict = match check.verdict {
        Verdict::Ok => "ok",
        Verdict::Warning => "warning",
        Verdict::Missing => "MISSING",
    };
    let mut text = format!("{verdict:8} {:16} {}\n", check.name, check.detail);
    for line in check.fix.iter().flat_map(|fix| fix.lines()) {
        let _ = writeln!(text, "{:26}{line}", "");
    }
    text
}
