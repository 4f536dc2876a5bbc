//! `run` and `create`.

use std::path::PathBuf;

use clap::Args;
use stowbox_engine::{AgentKind, Attachment, Error, LaunchRequest, Result, RunOptions, Variant};

use super::Status;
use super::launch::launch;
use super::options::SandboxOptions;
use crate::attach::TerminalChoice;
use crate::context::Context;
use crate::stdin::text_or_stdin;

const LATEST: &str = "latest";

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

    #[arg(help = format!("Give the task to {}; several make one attempt each", AgentKind::choices()))]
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
    /// Answer, plan or review: push and post nothing, and undo the job's edits
    #[arg(long, conflicts_with_all = ["within", "attempts"], help_heading = "Job")]
    read_only: bool,
    /// Take up an ended run or a pull request: its workspace, branch, conversation and new review comments
    #[arg(long = "continue", value_name = "ID|URL", conflicts_with_all = ["workspace", "attempts"], help_heading = "Job")]
    continues: Option<String>,
    /// Give the job to this running sandbox, which delivers the work and keeps running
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
        let variants = Variant::plan(&self.agent, &self.model, self.attempts)?;
        if !variants.is_empty() && (self.detach || self.terminal.tty || self.within.is_some()) {
            return Err(Error::invalid("several attempts cannot go with --detach, --tty or --in"));
        }
        let shared = self.options.into_options(context)?;
        // In `--resume "now add tests"` the words are the task, although they follow the flag.
        if let (Some(value), None, None) = (&mut self.resume, &self.prompt, &shared.task) {
            self.prompt = value.take_if(|text| !could_name_a_conversation(text));
        }
        let prompt = self.prompt.map(|text| text_or_stdin("task", text)).transpose()?;
        let options = RunOptions {
            task: prompt.or(shared.task),
            command: self.command,
            agent: self.agent.first().copied(),
            model: self.model.into_iter().next(),
            resume: self.resume.map(|hash| hash.unwrap_or_else(|| LATEST.into())),
            continues: self.continues,
            read_only: self.read_only,
            attach: self.attach,
            check: self.check,
            check_retries: self.check_retries,
            max_tokens: self.max_tokens,
            ..shared
        };
        if !variants.is_empty() {
            return launch(context, LaunchRequest::Attempts(options, variants));
        }
        // An agent with a task runs non-interactively, unless -t asks for its terminal interface.
        let attachment = match self.terminal.resolve(context) {
            _ if self.detach => Attachment::Detached,
            Some(terminal) if self.terminal.tty || !options.instructs_an_agent() => {
                Attachment::Terminal(terminal)
            }
            _ => Attachment::Pipes,
        };
        match self.within {
            Some(id) => launch(context, LaunchRequest::Task(id, options, attachment)),
            None => launch(context, LaunchRequest::Run(options, attachment)),
        }
    }
}

fn could_name_a_conversation(text: &str) -> bool {
    let is_hash_or_id = text.chars().all(|next| next.is_ascii_hexdigit() || next == '-');
    text == LATEST || (is_hash_or_id && text != "-")
}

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
        let shared = self.options.into_options(context)?;
        launch(context, LaunchRequest::Sandbox(RunOptions { attach: self.attach, ..shared }))
    }
}
