//! Decides where each part of an injection goes. It touches neither the home nor the project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::block::Comments;
use super::dotfiles::{env_file, git_config};
use super::journal::InjectionRoot;
use super::sources::Sources;
use super::{AgentSetup, Injection, InjectionScope};
use crate::agents::{ConfigInputs, Conventions, ExternalFiles, GeneratedConfig};
use crate::credential::provider::Provider;
use crate::settings_file::Syntax;
use crate::{AgentKind, AgentMount, Error, InjectedFile, McpServer, Result, SandboxLayout};

const PROMPT_FILE: &str = ".system-prompt.txt";
/// Sets of file names of which an agent reads only one, so an injected file must not shadow the
/// project's own.
const ALTERNATIVES: [&[&str]; 2] =
    [&["CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md"], &["opencode.json", "opencode.jsonc"]];

/// Every file and mount of an injection, ready to apply.
#[derive(Debug, Clone)]
pub struct InjectionPlan {
    /// Files for the caller to place read-only inside, by their whole paths under `/etc` and `opt`.
    pub files: Vec<InjectedFile>,
    /// Host files and folders for the caller to mount read-only, under `opt`.
    pub mounts: Vec<AgentMount>,
    pub(super) items: Vec<PlannedWrite>,
    pub(super) home_is_users: bool,
    pub(crate) turn_config: Option<TurnConfig>,
}

/// The part of a plan that each turn needs.
#[derive(Debug, Clone)]
pub(crate) struct TurnConfig {
    pub kind: AgentKind,
    pub program: Vec<String>,
    pub generated: GeneratedConfig,
    pub provider: &'static Provider,
    pub model: Option<String>,
    pub context: String,
    /// Commands by name, if the agent does not expand `/NAME` in a headless prompt.
    pub commands: BTreeMap<String, String>,
}

/// One thing to write in the home or the project.
#[derive(Debug, Clone)]
pub(super) struct PlannedWrite {
    pub root: InjectionRoot,
    pub path: PathBuf,
    pub change: FileChange,
    /// Whether the run fails if this cannot be written, because the agent would run wrongly.
    pub required: bool,
    /// If any of these paths exists, this write is skipped.
    pub alternatives: &'static [&'static str],
}

#[derive(Debug, Clone)]
pub(super) enum FileChange {
    /// Creates the file at the item's path, or the files of the folder there, only where nothing
    /// exists.
    Create(Vec<InjectedFile>),
    /// Lines to add to a text file.
    Append(String, Comments),
    /// Keys to merge into a settings file.
    Merge(Value),
}

impl InjectionPlan {
    /// Reads the injection's files and plans for `agent`, or for a sandbox with none.
    pub fn new(
        injection: &Injection,
        layout: &SandboxLayout,
        agent: Option<AgentSetup<'_>>,
    ) -> Result<Self> {
        let sources = Sources::read(injection)?;
        let mut plan = Self {
            files: Vec::new(),
            mounts: Vec::new(),
            items: Vec::new(),
            home_is_users: injection.home_is_users,
            turn_config: None,
        };
        plan.files.extend(
            sources.skills.values().flatten().map(|file| file.under(&layout.opt.join("skills"))),
        );
        plan.files.extend(sources.scripts.iter().map(|file| file.under(&layout.own("bin"))));
        plan.create(InjectionRoot::Home, InjectedFile::text(PROMPT_FILE, &sources.system_prompt));
        plan.add(
            InjectionRoot::Home,
            ".env",
            FileChange::Append(env_file(&injection.variables)?, Comments::Hash),
        );
        if let Some(identity) = &injection.git {
            plan.add(
                InjectionRoot::Home,
                ".gitconfig",
                FileChange::Append(git_config(identity)?, Comments::Hash),
            );
        }
        if let Some(setup) = agent {
            plan.add_agent(injection, &sources, layout, setup)?;
        }
        // The sandbox's user may not own these.
        for file in &mut plan.files {
            file.mode |= if file.mode & 0o100 == 0 { 0o444 } else { 0o555 };
        }
        Ok(plan)
    }

    fn add_agent(
        &mut self,
        injection: &Injection,
        sources: &Sources,
        layout: &SandboxLayout,
        setup: AgentSetup<'_>,
    ) -> Result<()> {
        let AgentSetup { installed, credential, hook } = setup;
        let agent = installed.kind.agent();
        let conventions = agent.conventions();
        injection.mcp.iter().try_for_each(check_mcp_server)?;
        let mut settings = Value::Object(injection.settings.clone());
        agent.complete_settings(&mut settings)?;
        let settings_text = Syntax::of(Path::new(conventions.settings)).render(&settings)?;

        let instructions = sources.instructions.as_deref().filter(|_| self.home_is_users);
        let base_prompt = paragraphs(&[&sources.system_prompt, instructions.unwrap_or_default()]);
        let prompt = paragraphs(&[&base_prompt, &injection.context]);
        let prompt_file = layout.own("prompt.md");
        let skills: Vec<_> = sources.skills.values().flatten().cloned().collect();
        let mut generated = agent.configure(&ConfigInputs {
            layout,
            credential,
            hook,
            mcp: &injection.mcp,
            base_prompt: &base_prompt,
            prompt: &prompt,
            prompt_file: &prompt_file,
            settings: &settings,
            outside: self
                .home_is_users
                .then_some(ExternalFiles { skills: &skills, commands: &sources.commands }),
        })?;
        self.files.push(InjectedFile::text(prompt_file, prompt));
        self.files.append(&mut generated.files);
        self.mounts = installed.mounts(layout);

        if !self.home_is_users {
            self.fill_home(conventions, sources, settings);
        }
        for (path, keys) in generated.home_settings.drain(..) {
            self.add(InjectionRoot::Home, path, FileChange::Merge(keys));
        }
        if injection.scope == InjectionScope::Project {
            self.fill_project(conventions, sources);
            let settings = InjectedFile {
                mode: 0o600,
                ..InjectedFile::text(conventions.project_settings, settings_text)
            };
            let settings = (!injection.settings.is_empty()).then_some(settings);
            settings
                .into_iter()
                .chain(generated.project_files.drain(..))
                .for_each(|file| self.create(InjectionRoot::Project, file));
        }
        self.turn_config = Some(TurnConfig {
            kind: installed.kind,
            program: installed.argv(layout),
            generated,
            provider: credential.provider,
            model: credential.model.clone(),
            context: injection.context.clone(),
            commands: if conventions.expands_commands {
                Default::default()
            } else {
                sources.command_bodies()
            },
        });
        Ok(())
    }

    fn fill_home(&mut self, conventions: &Conventions, sources: &Sources, settings: Value) {
        let folder = Path::new(conventions.home);
        self.add(
            InjectionRoot::Home,
            folder.join(conventions.settings),
            FileChange::Merge(settings),
        )
        .required = true;
        if let Some(text) = &sources.instructions {
            let change = FileChange::Append(text.clone(), Comments::Html);
            self.add(InjectionRoot::Home, folder.join(conventions.instructions), change).required =
                true;
        }
        self.fill_folder(InjectionRoot::Home, folder, conventions, sources);
    }

    fn fill_project(&mut self, conventions: &Conventions, sources: &Sources) {
        let folder = Path::new(conventions.project);
        self.create(
            InjectionRoot::Project,
            InjectedFile::text(PROMPT_FILE, &sources.system_prompt),
        );
        if let Some(text) = &sources.instructions {
            self.create(InjectionRoot::Project, InjectedFile::text(conventions.instructions, text));
        }
        self.fill_folder(InjectionRoot::Project, folder, conventions, sources);
        for script in &sources.scripts {
            self.create(InjectionRoot::Project, script.under(&folder.join("scripts")));
        }
    }

    /// Adds skills and commands to the agent's folder. The built-in skills stay out of the project.
    fn fill_folder(
        &mut self,
        root: InjectionRoot,
        folder: &Path,
        conventions: &Conventions,
        sources: &Sources,
    ) {
        let skills = folder.join("skills");
        for (name, files) in &sources.skills {
            if root == InjectionRoot::Home || sources.own_skills.contains(name) {
                let files = files.iter().map(|file| file.under(&skills)).collect();
                self.add(root, skills.join(name), FileChange::Create(files));
            }
        }
        if let Some(commands) = conventions.commands {
            sources
                .commands
                .iter()
                .for_each(|file| self.create(root, file.under(&folder.join(commands))));
        }
    }

    fn create(&mut self, root: InjectionRoot, file: InjectedFile) {
        self.add(root, file.path.clone(), FileChange::Create(vec![file]));
    }

    fn add(
        &mut self,
        root: InjectionRoot,
        path: impl Into<PathBuf>,
        change: FileChange,
    ) -> &mut PlannedWrite {
        let path = path.into();
        let alternatives = ALTERNATIVES.into_iter().find(|set| {
            root == InjectionRoot::Project && set.iter().any(|name| path == Path::new(name))
        });
        self.items.push_mut(PlannedWrite {
            root,
            path,
            change,
            required: false,
            alternatives: alternatives.unwrap_or_default(),
        })
    }
}

fn paragraphs(parts: &[&str]) -> String {
    let parts: Vec<_> =
        parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect();
    parts.join("\n\n") + "\n"
}

fn check_mcp_server((name, server): (&String, &McpServer)) -> Result<()> {
    let is_web = |url: url::Url| matches!(url.scheme(), "http" | "https");
    let problem = match server {
        _ if name.is_empty()
            || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)) =>
        {
            "needs a name of letters, digits, `-` and `_`"
        }
        McpServer::Stdio { command, .. } if command.is_empty() => "has an empty command",
        McpServer::Http { url, .. } if !url.parse().is_ok_and(is_web) => "has no http or https URL",
        _ => return Ok(()),
    };
    Err(Error::invalid("MCP server", name, problem))
}
