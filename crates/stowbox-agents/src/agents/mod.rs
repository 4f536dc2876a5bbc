//! The agents, each behind the [`Agent`] trait. They are listed in `kind.rs`.

mod claude;
mod codex;
mod opencode;
mod pi;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::conversation::ConversationStore;
use crate::credential::provider::Provider;
use crate::credential::{AgentLogin, Redirect, Scheme};
use crate::events::TurnState;
use crate::kind::{AgentKind, with_agents};
use crate::{EnvVars, Error, InjectedFile, McpServer, ModelCredential, Result, SandboxLayout};

/// How often an agent tries a failed model request again. Some do so even for a wrong key.
const RETRIES: u32 = 3;
/// How long an agent waits for the hook, in seconds. A first checkpoint can be slow.
const HOOK_TIMEOUT: u32 = 3600;

macro_rules! define_dispatch {
    ($($(#[$doc:meta])* $kind:ident($name:ident, $title:literal),)*) => {
        impl AgentKind {
            pub(crate) fn agent(self) -> &'static dyn Agent {
                match self {
                    $(Self::$kind => &$name::$kind,)*
                }
            }
        }
    };
}
with_agents!(define_dispatch);

impl AgentKind {
    /// The files and folders under HOME that the agent can do without, so checkpoints skip them.
    pub fn cache_paths(self) -> &'static [&'static str] {
        self.agent().conventions().caches
    }

    /// The folder under HOME that holds the agent's conversations.
    pub fn conversation_folder(self) -> &'static str {
        self.agent().store().folder()
    }

    /// Every agent's folder of managed settings under `/etc`, where generated files are placed.
    pub fn managed_folders() -> impl Iterator<Item = &'static str> {
        Self::ALL.into_iter().filter_map(|kind| kind.agent().conventions().managed_folder)
    }
}

/// Everything that differs between agents.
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
    fn logins(&self, provider: &'static Provider, env: &EnvVars) -> Vec<AgentLogin>;

    /// The user's own settings file on the host, if that can choose a provider.
    fn host_settings(&self, _env: &EnvVars) -> Option<PathBuf> {
        None
    }

    /// Returns the settings that point the agent at another provider. Variables are in the table
    /// `env`.
    fn redirects(&self, _settings: &Value) -> Vec<Redirect> {
        Vec::new()
    }

    /// Whether the agent can send a ChatGPT login to another URL than ChatGPT's.
    fn can_redirect_chatgpt(&self) -> bool {
        true
    }

    /// Adds the permission mode to the user's settings, so that the file agrees with the flags.
    fn complete_settings(&self, _settings: &mut Value) -> Result<()> {
        Ok(())
    }

    /// Configures the endpoint, the hook and the rest, where no repository can override them.
    fn configure(&self, inputs: &ConfigInputs<'_>) -> Result<GeneratedConfig>;

    fn arguments(&self, turn: &Invocation<'_>) -> Vec<String>;

    /// Parses one line of headless stdout into `turn_state`.
    fn read_event(&self, line: &Value, turn_state: &mut TurnState);

    fn store(&self) -> &'static dyn ConversationStore;
}

/// Where an agent looks for its files.
pub(crate) struct Conventions {
    /// The folder under `/etc` whose settings override a repository's, if the agent has one.
    pub managed_folder: Option<&'static str>,
    /// The agent's folder under HOME, and in a project. Both hold `skills`.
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

/// The inputs from which an agent's configuration is generated.
pub(crate) struct ConfigInputs<'a> {
    pub layout: &'a SandboxLayout,
    pub credential: &'a ModelCredential,
    /// The program to run after each tool call, if not empty.
    pub hook: &'a [String],
    pub mcp: &'a BTreeMap<String, McpServer>,
    /// The addition to the system prompt: without the run's context, with it, and as a file.
    pub base_prompt: &'a str,
    pub prompt: &'a str,
    pub prompt_file: &'a Path,
    pub settings: &'a Value,
    /// Set when HOME is the user's own folder, so that skills and commands must be placed
    /// elsewhere.
    pub outside: Option<ExternalFiles<'a>>,
}

/// Skill and command files, by their paths relative to the folder of each kind.
pub(crate) struct ExternalFiles<'a> {
    pub skills: &'a [InjectedFile],
    pub commands: &'a [InjectedFile],
}

/// The files, variables and flags that configure an agent, beyond its [`Conventions`].
#[derive(Debug, Clone, Default)]
pub(crate) struct GeneratedConfig {
    /// Read-only files, by their paths inside.
    pub files: Vec<InjectedFile>,
    pub env: EnvVars,
    pub flags: Vec<String>,
    /// More JSON files under HOME to merge keys into.
    pub home_settings: Vec<(PathBuf, Value)>,
    /// More files for a project that gets the agent's folder.
    pub project_files: Vec<InjectedFile>,
    /// The provider's name, for an agent that wants `provider/model`.
    pub model_prefix: Option<&'static str>,
    /// The base prompt, if a resumed conversation would otherwise keep the one that it began with.
    pub resumes_old_prompt: Option<String>,
}

impl GeneratedConfig {
    /// Adds a read-only file, and returns its path.
    fn file(&mut self, path: impl Into<PathBuf>, text: impl fmt::Display) -> String {
        let file = InjectedFile::text(path, format!("{text:#}"));
        let path = file.path.display().to_string();
        self.files.push(file);
        path
    }

    fn copy(&mut self, files: &[InjectedFile], folder: impl AsRef<Path>) {
        self.files.extend(files.iter().map(|file| file.under(folder.as_ref())));
    }

    fn set<'a>(&mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    fn flag(&mut self, words: &[&str]) {
        self.flags.extend(strings(words));
    }
}

/// The options of one turn, for building an agent's command line.
pub(crate) struct Invocation<'a> {
    pub flags: &'a [String],
    pub model: Option<String>,
    pub resume: Option<&'a str>,
    pub interactive: bool,
    /// The first message of an interactive turn.
    pub first_message: Option<&'a str>,
}

impl Invocation<'_> {
    /// Returns the first arguments: `headless` unless interactive, then the plan's flags and the
    /// model.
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

/// Returns the hook in the settings format of Claude Code and Codex.
fn hook_settings(hook: &[String]) -> Result<Value> {
    let command = shlex::try_join(hook.iter().map(String::as_str))
        .map_err(|error| Error::invalid("the hook", &hook.join(" "), error.to_string()))?;
    let hook = serde_json::json!({"type": "command", "command": command, "timeout": HOOK_TIMEOUT});
    Ok(serde_json::json!([{"matcher": "*", "hooks": [hook]}]))
}

/// Builds a JavaScript plugin: `settings` as a constant, the shared hook code, then `code`.
fn plugin(settings: &Value, code: &str) -> String {
    format!("const settings = {settings:#};\n\n{}\n{code}", include_str!("../../assets/hook.mjs"))
}

/// An agent's npm package.
pub(crate) struct Package {
    pub name: &'static str,
    pub pinned: &'static str,
    /// Where the program may be under `node_modules`; the first that exists is used.
    pub programs: Vec<String>,
    /// The oldest Node, as major and minor, that runs the program. `None` if it is native.
    pub node: Option<(u32, u32)>,
}

/// This machine's processor, as npm names it.
pub(crate) const NPM_ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
