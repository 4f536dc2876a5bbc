//! The four agents, each behind the same trait. Nothing outside this folder knows one from another.

mod claude;
mod codex;
mod opencode;
mod pi;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::conversation::Store;
use crate::credential::provider::Provider;
use crate::credential::{Login, Redirect, Scheme};
use crate::events::Progress;
use crate::install::Package;
use crate::{Credential, Error, File, Layout, McpServer, Result, Variables};

/// How often an agent tries a failed model request again. Some do so even for a wrong key.
const RETRIES: u32 = 3;
/// How long an agent waits for the hook, in seconds. A first checkpoint can be slow.
const HOOK_TIMEOUT: u32 = 3600;

/// A coding agent.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum AgentKind {
    /// Anthropic's Claude Code.
    Claude,
    /// OpenAI's Codex.
    Codex,
    /// OpenCode.
    OpenCode,
    /// Pi.
    Pi,
}

impl AgentKind {
    /// Every agent.
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::OpenCode, Self::Pi];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        self.agent().conventions().name
    }

    /// The name that its makers use, such as `Claude Code`.
    pub fn title(self) -> &'static str {
        self.agent().conventions().title
    }

    /// The files and folders under HOME that the agent can do without, so checkpoints skip them.
    pub fn cache_paths(self) -> &'static [&'static str] {
        self.agent().conventions().caches
    }

    pub(crate) fn agent(self) -> &'static dyn Agent {
        match self {
            Self::Claude => &claude::Claude,
            Self::Codex => &codex::Codex,
            Self::OpenCode => &opencode::OpenCode,
            Self::Pi => &pi::Pi,
        }
    }
}

impl fmt::Display for AgentKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for AgentKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
        kind.ok_or_else(|| Error::UnknownAgent { name: name.into() })
    }
}

/// All that differs from one agent to the next.
pub(crate) trait Agent: Sync {
    fn conventions(&self) -> &'static Conventions;

    fn package(&self) -> Package;

    /// The provider that the agent is made for. With none, the model's name chooses.
    fn provider(&self) -> Option<&'static Provider> {
        None
    }

    /// The variables that may hold a credential for `provider`, the preferred first.
    fn variables(&self, provider: &Provider) -> Vec<(&'static str, Scheme)> {
        vec![(provider.key, Scheme::Key)]
    }

    /// Where the agent keeps a login for `provider` on the host.
    fn logins(&self, provider: &'static Provider, env: &Variables) -> Vec<Login>;

    /// The user's own settings file on the host, if that can choose a provider.
    fn host_settings(&self, _env: &Variables) -> Option<PathBuf> {
        None
    }

    /// Returns how `settings` choose another provider. Variables are given as its table `env`.
    fn redirects(&self, _settings: &Value) -> Vec<Redirect> {
        Vec::new()
    }

    /// Whether the agent can send a ChatGPT login to another URL than ChatGPT's.
    fn can_redirect_chatgpt(&self) -> bool {
        true
    }

    /// Completes the user's settings, so that the file names the mode that the flags will.
    fn complete_settings(&self, _settings: &mut Value) -> Result<()> {
        Ok(())
    }

    /// Sets the endpoint, the hook and the rest where no repository can override them.
    fn wire(&self, brief: &Brief<'_>) -> Result<Wiring>;

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String>;

    /// Reports what one line of headless stdout means.
    fn read_event(&self, line: &Value, progress: &mut Progress);

    fn store(&self) -> &'static dyn Store;
}

/// An agent's names, and where it looks for things.
pub(crate) struct Conventions {
    pub name: &'static str,
    pub title: &'static str,
    /// Its folder under HOME, and in a project. Both hold `skills`.
    pub home: &'static str,
    pub project: &'static str,
    /// The instructions file, in `home` and in the project's root.
    pub instructions: &'static str,
    /// The settings file in `home`, and its path in a project.
    pub settings: &'static str,
    pub project_settings: &'static str,
    /// The folder for commands, in `home` and `project`.
    pub commands: Option<&'static str>,
    /// Whether `/NAME` runs a command in a headless prompt.
    pub expands_commands: bool,
    pub caches: &'static [&'static str],
}

/// What an agent is to be set up with.
pub(crate) struct Brief<'a> {
    pub layout: &'a Layout,
    pub credential: &'a Credential,
    /// The program to run after each tool call, if not empty.
    pub hook: &'a [String],
    pub mcp: &'a BTreeMap<String, McpServer>,
    /// What is added to the agent's system prompt: the part that lasts, and a file with all of it.
    pub standing_prompt: &'a str,
    pub prompt: &'a str,
    pub prompt_file: &'a Path,
    pub settings: &'a Value,
    /// Present when HOME is the user's own, so that these must come from outside it.
    pub outside: Option<Outside<'a>>,
}

/// Files by their paths relative to a folder of skills, and to one of commands.
pub(crate) struct Outside<'a> {
    pub skills: &'a [File],
    pub commands: &'a [File],
}

/// How an agent is set up, beyond what [`Conventions`] can say.
#[derive(Debug, Clone, Default)]
pub(crate) struct Wiring {
    /// Read-only files, by their paths inside.
    pub files: Vec<File>,
    pub env: Variables,
    pub flags: Vec<String>,
    /// More JSON files under HOME to merge keys into.
    pub home_settings: Vec<(PathBuf, Value)>,
    /// More files for a project that gets the agent's folder.
    pub project_files: Vec<File>,
    /// The provider's name, for an agent that wants `provider/model`.
    pub model_prefix: Option<&'static str>,
    /// The standing prompt, if a resumed conversation would keep the one that it began with.
    pub resumes_old_prompt: Option<String>,
}

impl Wiring {
    /// Adds a read-only file, and returns its path.
    fn file(&mut self, path: impl Into<PathBuf>, text: impl fmt::Display) -> String {
        let file = File::text(path, format!("{text:#}"));
        let path = file.path.display().to_string();
        self.files.push(file);
        path
    }

    fn copy(&mut self, files: &[File], folder: impl AsRef<Path>) {
        self.files.extend(files.iter().map(|file| file.under(folder.as_ref())));
    }

    fn set<'a>(&mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    fn flag(&mut self, words: &[&str]) {
        self.flags.extend(strings(words));
    }
}

/// A turn, in an agent's own terms.
pub(crate) struct Invocation<'a> {
    pub flags: &'a [String],
    pub model: Option<String>,
    pub resume: Option<&'a str>,
    pub interactive: bool,
    /// The first message of an interactive turn.
    pub opening: Option<&'a str>,
}

impl Invocation<'_> {
    /// `headless` unless the turn is interactive, then the plan's flags and the model.
    fn start(&self, headless: &[&str]) -> Vec<String> {
        let mut words = strings(if self.interactive { &[] } else { headless });
        words.extend_from_slice(self.flags);
        words.extend(option("--model", self.model.as_deref()));
        words
    }
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

fn option(flag: &str, value: Option<&str>) -> Vec<String> {
    value.map(|value| strings(&[flag, value])).unwrap_or_default()
}

/// The hook, as the settings of Claude Code and Codex take it.
fn hook_settings(hook: &[String]) -> Result<Value> {
    let command = shlex::try_join(hook.iter().map(String::as_str))
        .map_err(|error| Error::invalid("the hook", &hook.join(" "), error.to_string()))?;
    let hook = serde_json::json!({"type": "command", "command": command, "timeout": HOOK_TIMEOUT});
    Ok(serde_json::json!([{"matcher": "*", "hooks": [hook]}]))
}

/// A plugin of ours: its settings as a constant, the code that runs the hook, then its own.
fn plugin(settings: &Value, code: &str) -> String {
    format!("const settings = {settings:#};\n\n{}\n{code}", include_str!("../../assets/hook.mjs"))
}
