//! The commands about this machine.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use clap::Subcommand;
use clap_complete::Shell;
use stowbox_engine::{Cannot, Check, ForgeKind, Result, Stream, Verdict};

use super::Status;
use crate::context::Context;
use crate::ui::printable;

#[derive(Subcommand)]
pub(crate) enum MachineCommand {
    /// Check that this machine has what stowbox needs, and say how to fix what it lacks
    #[command(after_help = "Example:\n  stowbox doctor --repo URL")]
    Doctor {
        /// Try whether you can push to this repository and open a pull request [default: the `repo` setting]
        #[arg(long, value_name = "URL")]
        repo: Option<String>,
        /// Say which forge a self-hosted remote is: github, gitlab or gitea
        #[arg(long, value_name = "KIND")]
        forge: Option<ForgeKind>,
    },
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
            Self::Doctor { repo, forge } => {
                let checks: Vec<Check> = match (&repo, forge) {
                    (None, None) => context.dispatch(
                        |engine| engine.host().doctor(),
                        |server| server.get(&["doctor"], &()),
                    )?,
                    _ => context.engine()?.host().doctor_for(repo, forge)?,
                };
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
    let mut text = format!("{verdict:8} {:16} {}\n", check.name, printable(&check.detail));
    for line in check.fix.iter().flat_map(|fix| fix.lines()) {
        let _ = writeln!(text, "{:26}{}", "", printable(line));
    }
    text
}
