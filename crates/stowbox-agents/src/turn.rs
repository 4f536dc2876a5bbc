//! Builds the command for one turn of an agent.

use cap_std::fs::Dir;

use crate::agents::Invocation;
use crate::credential::provider;
use crate::inject::TurnConfig;
use crate::session_id::check_session;
use crate::{EnvVars, Error, EventParser, InjectionPlan, Result, TurnUsage};

/// The kernel's limit on one argument is 128 KiB.
const MAX_ARGUMENT: usize = 120 << 10;

/// One request to an agent.
#[derive(Debug, Clone, Copy, Default)]
pub struct TurnRequest<'a> {
    /// The task. Only an interactive turn may have none.
    pub prompt: &'a str,
    /// Overrides the model that the credential was found for, with another of the same provider.
    pub model: Option<&'a str>,
    /// The conversation to continue.
    pub resume: Option<&'a str>,
    /// Run the agent's own terminal interface, which gives no events.
    pub interactive: bool,
    /// For a later turn in one sandbox: [`Injection::context`](crate::Injection::context) as it is
    /// now. If it has changed since the plan, it goes to the model with the prompt.
    pub context: Option<&'a str>,
}

/// The command that runs a turn inside the sandbox.
#[derive(Debug)]
pub struct Launch {
    /// The program, by its whole path, and its arguments.
    pub argv: Vec<String>,
    /// Variables to set over the sandbox's own. None holds a real credential.
    pub env: EnvVars,
    /// Write this to stdin, then close it. Empty when interactive.
    pub stdin: Vec<u8>,
    /// Reads stdout when headless.
    pub events: EventParser,
}

impl InjectionPlan {
    /// Builds the command for `turn`. Fails if `home` lacks the conversation to resume.
    pub fn launch(&self, turn: &TurnRequest<'_>, home: &Dir) -> Result<Launch> {
        let no_agent = || Error::invalid("the task", turn.prompt, "has no agent to run it");
        let turn_config = self.turn_config.as_ref().ok_or_else(no_agent)?;
        let agent = turn_config.kind.agent();
        let earlier =
            turn.resume.map(|session| turn_config.earlier_usage(home, session)).transpose()?;
        let prompt = turn_config.prompt(turn)?;

        let mut argv = turn_config.program.clone();
        argv.extend(agent.arguments(&Invocation {
            flags: &turn_config.generated.flags,
            model: turn_config.model(turn)?,
            resume: turn.resume,
            interactive: turn.interactive,
            first_message:
                Some(prompt.as_str()).filter(|text| turn.interactive && !text.is_empty()),
        }));
        Ok(Launch {
            argv,
            env: turn_config.generated.env.clone(),
            stdin: if turn.interactive { Vec::new() } else { prompt.into_bytes() },
            events: EventParser::new(turn_config.kind, earlier.unwrap_or_default()),
        })
    }
}

impl TurnConfig {
    fn earlier_usage(&self, home: &Dir, session: &str) -> Result<TurnUsage> {
        check_session(session)?;
        let usage = self.kind.agent().store().earlier_usage(home, session)?;
        usage.ok_or_else(|| Error::NoConversation { agent: self.kind, session: session.into() })
    }

    /// The model as the agent names it.
    fn model(&self, turn: &TurnRequest<'_>) -> Result<Option<String>> {
        let model = turn.model.or(self.model.as_deref()).unwrap_or_default();
        let (named, name) = provider::split(model);
        if named.is_some_and(|named| named != self.provider) {
            let problem =
                format!("is not from {}, whose credential this sandbox has", self.provider.name);
            return Err(Error::invalid("model", model, problem));
        }
        if name.starts_with('-') || name.contains(char::is_control) {
            return Err(Error::invalid("model", model, "is not a model's name"));
        }
        let name = Some(name).filter(|name| !name.is_empty());
        Ok(match self.generated.model_prefix {
            Some(prefix) => {
                name.or(self.provider.default_model).map(|name| format!("{prefix}/{name}"))
            }
            None => name.map(String::from),
        })
    }

    fn prompt(&self, turn: &TurnRequest<'_>) -> Result<String> {
        if turn.prompt.trim().is_empty() {
            let empty = || Error::invalid("the task", turn.prompt, "is empty");
            return turn.interactive.then(String::new).ok_or_else(empty);
        }
        let mut prompt = self.expand_command(turn.prompt).unwrap_or_else(|| turn.prompt.into());
        let changed = turn.context.filter(|context| *context != self.context);
        let forgotten =
            self.generated.resumes_old_prompt.as_deref().filter(|_| turn.resume.is_some());
        if forgotten.is_some() || changed.is_some() {
            // The context goes after the task, since `/NAME` is a command only at the very start.
            let parts = [forgotten.unwrap_or_default(), changed.unwrap_or(&self.context)];
            prompt += &format!(
                "\n\n<stowbox-context>\nThis replaces what you were told earlier.\n\n{}\n</stowbox-context>",
                parts.join("\n\n").trim()
            );
        }
        if turn.interactive && (prompt.len() > MAX_ARGUMENT || prompt.contains('\0')) {
            let problem = "is too long to open an interactive turn with, or is not text";
            return Err(Error::invalid("the task", turn.prompt, problem));
        }
        Ok(prompt)
    }

    fn expand_command(&self, prompt: &str) -> Option<String> {
        let call = prompt.strip_prefix('/')?;
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, ""));
        let (body, arguments) = (self.commands.get(name)?, arguments.trim());
        Some(if body.contains("$ARGUMENTS") {
            body.replace("$ARGUMENTS", arguments)
        } else {
            format!("{body}\n\n{arguments}")
        })
    }
}
