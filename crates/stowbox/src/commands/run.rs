//! `run` and `create`.

use std::path::PathBuf;

use clap::Args;
use stowbox_engine::{AgentKind, Attachment, Order, Result, RunOptions, Variant};

use super::Status;
use super::options::SandboxOptions;
use super::orders::carry_out;
use crate::Context;
use crate::attach::{TerminalChoice, text_or_stdin};

/// Run an agent's task or a command in a new sandbox, and deliver its work
#[derive(Args)]
#[command(
    override_usage = "stowbox run [OPTIONS] --agent <NAME> <TASK>\n       stowbox run [OPTIONS] -- <COMMAND>...",
    after_help = "Examples:\n  stowbox run --repo URL --agent claude --check \"npm test\" \"fix the login bug\"\n  \
                  stowbox run --continue 3f2a \"also handle an empty password\"\n  \
                  stowbox run --repo URL --task \"Format the code\" -- cargo fmt"
)]
pub(crate) struct Run {
    /// What the agent is to do; `-` reads it from stdin. Without one, the agent gets your terminal
    #[arg(value_name = "TASK", conflicts_with_all = ["command", "task"])]
    prompt: Option<String>,
    /// The program to run, and its arguments
    #[arg(last = true, conflicts_with_all = ["agent", "resume"])]
    command: Vec<String>,

    /// Give the task to claude, codex, opencode or pi; several make one attempt each
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Job")]
    agent: Vec<AgentKind>,
    /// Use this model; several make one attempt each
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Job")]
    model: Vec<String>,
    /// Continue one of the workspace's conversations [default: the latest]
    #[arg(long, value_name = "HASH", help_heading = "Job")]
    resume: Option<Option<String>>,
    /// Show this file or folder in /inbox/attachments
    #[arg(long, value_name = "FILE", help_heading = "Job")]
    attach: Vec<PathBuf>,
    /// Run this shell command when the job has ended; if it fails, the agent gets another turn
    #[arg(long, value_name = "COMMAND", help_heading = "Job")]
    check: Option<String>,
    /// Give the agent this many more turns to pass the check [default: 2]
    #[arg(long, value_name = "N", help_heading = "Job")]
    check_retries: Option<u32>,
    /// End the run, and open a draft, when it has spent this many tokens [default: 5000000]
    #[arg(long, value_name = "N", help_heading = "Job")]
    max_tokens: Option<u64>,
    /// Take up an ended run: its workspace, branch, conversation and new review comments
    #[arg(long = "continue", value_name = "ID", conflicts_with_all = ["workspace", "attempts"], help_heading = "Job")]
    continues: Option<String>,
    /// Give the job to this living sandbox, which delivers the work and lives on
    #[arg(long = "in", value_name = "ID", conflicts_with_all = ["continues", "attempts"], help_heading = "Job")]
    within: Option<String>,
    /// Try this many times at once, and deliver the best
    #[arg(long, value_name = "N", conflicts_with_all = ["detach", "tty"], help_heading = "Job")]
    attempts: Option<u8>,

    #[command(flatten)]
    options: SandboxOptions,
    /// Print the id and return
    #[arg(short, long, help_heading = "Output")]
    detach: bool,
    #[command(flatten)]
    terminal: TerminalChoice,
}

impl Run {
    pub(super) fn run(mut self, context: &Context) -> Result<Status> {
        let variants = self.variants()?;
        // In `--resume "now add tests"` the words are the task, although they follow the flag.
        if let (Some(value), None) = (&mut self.resume, &self.prompt) {
            self.prompt = value.take_if(|text| {
                !text.chars().all(|next| next.is_ascii_hexdigit() || next == '-') || text == "-"
            });
        }
        let shared = self.options.into_options(&context.variables)?;
        let options = RunOptions {
            task: self.prompt.map(text_or_stdin).transpose()?.or(shared.task),
            command: self.command,
            agent: self.agent.first().copied(),
            model: self.model.into_iter().next(),
            resume: self.resume.map(|hash| hash.unwrap_or_else(|| "latest".into())),
            continues: self.continues,
            attach: self.attach,
            check: self.check,
            check_retries: self.check_retries,
            max_tokens: self.max_tokens,
            ..shared
        };
        if !variants.is_empty() {
            return carry_out(context, Order::Attempts(options, variants));
        }
        // An agent that has been told what to do works by itself, unless -t asks for its interface.
        let attachment = match self.terminal.resolve(context) {
            _ if self.detach => Attachment::Detached,
            Some(terminal) if self.terminal.tty || !options.instructs_an_agent() => {
                Attachment::Terminal(terminal)
            }
            _ => Attachment::Pipes,
        };
        match self.within {
            Some(id) => carry_out(context, Order::Task(id, options, attachment)),
            None => carry_out(context, Order::Run(options, attachment)),
        }
    }

    /// Returns one for each attempt, taking the agents and models in turn, or none for a plain run.
    fn variants(&self) -> Result<Vec<Variant>> {
        let listed = self.agent.len().max(self.model.len());
        let count = self.attempts.map_or(listed, usize::from);
        if self.attempts == Some(0)
            || count < listed
            || (count > 1 && (self.detach || self.within.is_some()))
        {
            let fault = "--attempts must be at least 1 and cover every agent and model, and cannot go with --detach or --in";
            return Err(stowbox_engine::Error::invalid(fault));
        }
        let (mut agents, mut models) = (self.agent.iter().cycle(), self.model.iter().cycle());
        let variant = |_| Variant { agent: agents.next().copied(), model: models.next().cloned() };
        Ok(if count > 1 { (0..count).map(variant).collect() } else { Vec::new() })
    }
}

/// Start a sandbox that lasts until `stop` or its deadline, and print its id
#[derive(Args)]
#[command(
    after_help = "Example:\n  id=$(stowbox create --repo URL --timeout 8h)\n  stowbox exec $id -- bash"
)]
pub(crate) struct Create {
    #[command(flatten)]
    options: SandboxOptions,
    /// Show this file or folder in /inbox/attachments
    #[arg(long, value_name = "FILE", help_heading = "Sandbox")]
    attach: Vec<PathBuf>,
    /// Accepted as for `run`; this command always detaches
    #[arg(short, long, hide = true)]
    detach: bool,
}

impl Create {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let shared = self.options.into_options(&context.variables)?;
        carry_out(context, Order::Sandbox(RunOptions { attach: self.attach, ..shared }))
    }
}
