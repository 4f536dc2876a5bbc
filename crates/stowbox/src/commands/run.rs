//! `run` and `create`.

use clap::Args;
use stowbox_engine::{AgentKind, Attachment, Ending, Engine, Result, RunRequest};

use super::Status;
use super::options::SandboxOptions;
use crate::Context;
use crate::attach::{Attached, TerminalChoice};

/// Run an agent's task or a command in a new sandbox, and deliver its work
#[derive(Args)]
#[command(
    override_usage = "stowbox run [OPTIONS] --agent <NAME> <TASK>\n       stowbox run [OPTIONS] -- <COMMAND>...",
    after_help = "Examples:\n  stowbox run --repo URL --agent claude \"fix the login bug\"\n  \
                  stowbox run --repo URL --task \"Format the code\" -- cargo fmt"
)]
pub(crate) struct Run {
    /// What the agent is to do; `-` reads it from stdin
    #[arg(value_name = "TASK", conflicts_with_all = ["command", "task"], requires = "agent")]
    prompt: Option<String>,
    /// The program to run, and its arguments
    #[arg(last = true, conflicts_with = "agent", required_unless_present = "agent")]
    command: Vec<String>,
    /// Give the task to this agent: claude
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    agent: Option<AgentKind>,
    /// Use this model
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    model: Option<String>,
    #[command(flatten)]
    options: SandboxOptions,
    /// Print the id and return
    #[arg(short, long, help_heading = "Output")]
    detach: bool,
    #[command(flatten)]
    terminal: TerminalChoice,
}

impl Run {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let task = self.prompt.map(crate::attach::text_or_stdin).transpose()?;
        let engine = context.engine()?;
        let job = RunRequest {
            command: self.command,
            agent: self.agent,
            model: self.model,
            task,
            ..engine.defaults()?
        };
        let request = self.options.apply(job, &context.variables)?;
        let attachment = match self.terminal.resolve(context) {
            _ if self.detach => Attachment::Detached,
            Some(terminal) if request.agent.is_none() => Attachment::Terminal(terminal),
            _ => Attachment::Pipes,
        };
        start(context, &engine, request, attachment)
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
    /// Accepted as for `run`; this command always detaches
    #[arg(short, long, hide = true)]
    detach: bool,
}

impl Create {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let engine = context.engine()?;
        start(
            context,
            &engine,
            self.options.apply(engine.defaults()?, &context.variables)?,
            Attachment::Detached,
        )
    }
}

fn start(
    context: &Context,
    engine: &Engine,
    request: RunRequest,
    attachment: Attachment,
) -> Result<Status> {
    let ui = &context.ui;
    let on_terminal = matches!(attachment, Attachment::Terminal(_));
    let mut attached = Attached::new(ui, on_terminal)?;
    if request.agent.is_some() {
        attached.detach_on_hang_up();
    }
    let session = engine.start(request, attachment)?;
    attached.steer(session.steering());
    let record = session.wait(|update| attached.show(update));
    drop(attached);

    let record = record?;
    if record.state.is_live() {
        ui.result(&record, || format!("{}\n", record.id))?;
        return Ok(0);
    }
    let last_words = record.last_words.as_ref().map(|words| format!("{}\n", ui.for_stdout(words)));
    ui.result(&record, || last_words.unwrap_or_default())?;
    match (&record.error, record.ending) {
        (Some(error), Some(Ending::StartFailed)) => ui.error(error),
        _ => ui.summary(&record),
    }
    Ok(record.status())
}
