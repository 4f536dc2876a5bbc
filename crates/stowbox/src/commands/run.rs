//! `run` and `create`.

use std::path::PathBuf;

use clap::Args;
use stowbox_engine::{
    AgentKind, Attachment, Ending, Engine, Record, Result, Resume, RunRequest, Session, Stream,
    Update, Variant,
};

use super::Status;
use super::options::SandboxOptions;
use crate::Context;
use crate::attach::{Attached, HangUp, TerminalChoice, text_or_stdin};
use crate::ui::{Ui, records};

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
        let (ui, engine) = (&context.ui, context.engine()?);
        let variants = self.variants()?;
        let request = self.request(context, &engine)?;
        if !variants.is_empty() {
            return attempts(ui, &engine, request, variants);
        }
        // An agent that has been told what to do works by itself, unless -t asks for its interface.
        let is_headless =
            request.agent.is_some() && (request.task.is_some() || self.continues.is_some());
        let attachment = match self.terminal.resolve(context) {
            _ if self.detach => Attachment::Detached,
            Some(terminal) if self.terminal.tty || !is_headless => Attachment::Terminal(terminal),
            _ => Attachment::Pipes,
        };
        let on_terminal = matches!(attachment, Attachment::Terminal(_));
        let hang_up = if is_headless && !on_terminal { HangUp::Detaches } else { HangUp::Ends };
        follow(ui, Attached::new(ui, on_terminal, hang_up)?, || match &self.within {
            Some(id) => engine.start_in(id, request, attachment),
            None => engine.start(request, attachment),
        })
    }

    fn request(&mut self, context: &Context, engine: &Engine) -> Result<RunRequest> {
        let mut request = self.continues.as_ref().map_or_else(
            || engine.defaults_on(self.options.workspace.as_ref()),
            |id| engine.continuation(id),
        )?;
        // In `--resume "now add tests"` the words are the task, although they follow the flag.
        if let (Some(value), None) = (&mut self.resume, &self.prompt) {
            self.prompt = value.take_if(|text| {
                !text.chars().all(|next| next.is_ascii_hexdigit() || next == '-') || text == "-"
            });
        }
        let is_command = !self.command.is_empty();
        if is_command {
            request.run_command(std::mem::take(&mut self.command));
        }
        request = RunRequest {
            task: self.prompt.take().map(text_or_stdin).transpose()?,
            agent: self.agent.first().copied().or(request.agent),
            model: self.model.first().cloned().or(request.model),
            resume: self
                .resume
                .take()
                .map(|hash| hash.map_or(Resume::Latest, Resume::Session))
                .or(request.resume),
            attach: std::mem::take(&mut self.attach),
            check: self.check.take().or(request.check).filter(|check| !check.is_empty()),
            check_retries: self.check_retries.unwrap_or(request.check_retries),
            max_tokens: self.max_tokens.unwrap_or(request.max_tokens),
            ..request
        };
        if let Some(id) = &self.within {
            self.options.check_is_for_a_task()?;
            (request.workspace, request.rm) = (Some(engine.show(id)?.workspace), false);
        }
        let mut request = std::mem::take(&mut self.options).apply(request, &context.variables)?;
        if !is_command {
            engine.choose_agent(&mut request)?;
        }
        Ok(request)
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
        let (ui, engine) = (&context.ui, context.engine()?);
        let defaults = engine.defaults_on(self.options.workspace.as_ref())?;
        let request = self
            .options
            .apply(RunRequest { attach: self.attach, ..defaults }, &context.variables)?;
        follow(ui, Attached::new(ui, false, HangUp::Ends)?, || {
            engine.start(request, Attachment::Detached)
        })
    }
}

fn follow(
    ui: &Ui,
    mut attached: Attached,
    start: impl FnOnce() -> Result<Session<Record>>,
) -> Result<Status> {
    let record = start()?.steered_by(&attached.steering).wait(|update| attached.show(update));
    drop(attached);
    let record = record?;
    if record.ending.is_none() {
        return ui.result(&record, || format!("{}\n", record.id)).map(|()| 0);
    }
    ui.result(&record, || last_words(ui, &record))?;
    Ok(conclude(ui, &record))
}

fn attempts(
    ui: &Ui,
    engine: &Engine,
    request: RunRequest,
    variants: Vec<Variant>,
) -> Result<Status> {
    let attached = Attached::new(ui, false, HangUp::Ignored)?;
    let attempts = engine.attempts(request, variants, &attached.steering, &|number, update| {
        let prefix = if number == 0 { String::new() } else { format!("[{number}] ") };
        match update {
            Update::Event(event) => ui.event(&prefix, &event),
            Update::Note(note) => ui.note(&format!("{prefix}{note}")),
            // Several jobs cannot share one stdout. `logs` has each one's.
            Update::Output(_, bytes) => drop(ui.try_write(Stream::Stderr, &bytes)),
            Update::Input(_) | Update::Headway(_) => {}
        }
    })?;
    if !attempts.attempts.is_empty() {
        ui.say(&records::comparison(&attempts));
    }
    ui.result(&attempts, || last_words(ui, &attempts.chosen))?;
    Ok(conclude(ui, &attempts.chosen))
}

fn last_words(ui: &Ui, record: &Record) -> String {
    record
        .last_words
        .as_ref()
        .map(|words| format!("{}\n", ui.for_stdout(words)))
        .unwrap_or_default()
}

fn conclude(ui: &Ui, record: &Record) -> Status {
    if record.ending != Some(Ending::StartFailed) || record.commit.is_some() {
        ui.summary(record);
    }
    // The summary tells why an agent or a check failed, but -q silences that.
    record
        .error
        .iter()
        .filter(|_| ui.quiet || record.ending == Some(Ending::StartFailed))
        .for_each(|error| ui.error(error));
    record.status()
}
