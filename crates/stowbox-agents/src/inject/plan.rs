//! Decides where each part of an injection goes. It touches neither the home nor the project.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::block::Comments;
use super::dotfiles::{env_file, git_config};
use super::journal::Root;
use super::settings::Syntax;
use super::sources::Sources;
use super::{AgentSetup, File, Injection, Layout, McpServer, Scope};
use crate::agents::{Brief, Conventions, Outside};
use crate::turn::Launcher;
use crate::{Error, Mount, Result};

const PROMPT_FILE: &str = ".system-prompt.txt";
/// An agent that finds one of a set ignores the others, so ours must not join the project's own.
const RIVALS: [&[&str]; 2] =
    [&["CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md"], &["opencode.json", "opencode.jsonc"]];

/// Everything that a sandbox is to be given, ready to place.
#[derive(Debug, Clone)]
pub struct Plan {
    /// Files for the caller to place read-only inside, by their whole paths under `/etc` and `opt`.
    pub files: Vec<File>,
    /// Host files and folders for the caller to mount read-only, under `opt`.
    pub mounts: Vec<Mount>,
    pub(super) items: Vec<Item>,
    pub(super) home_is_users: bool,
    pub(crate) launcher: Option<Launcher>,
}

/// One thing to write in the home or the project.
#[derive(Debug, Clone)]
pub(super) struct Item {
    pub root: Root,
    pub path: PathBuf,
    pub change: Change,
    /// The agent would run wrongly without it, so a home that cannot take it fails the run.
    pub required: bool,
    /// Paths whose presence rules this one out.
    pub rivals: &'static [&'static str],
}

#[derive(Debug, Clone)]
pub(super) enum Change {
    /// The file at the item's path, or the files of the folder there. Only where nothing exists.
    Create(Vec<File>),
    /// Lines to add to a text file.
    Append(String, Comments),
    /// Keys to merge into a settings file.
    Merge(Value),
}

impl Plan {
    /// Reads the injection's files and plans for `agent`, or for a sandbox with none.
    pub fn new(
        injection: &Injection,
        layout: &Layout,
        agent: Option<AgentSetup<'_>>,
    ) -> Result<Self> {
        let sources = Sources::read(injection)?;
        let mut plan = Self {
            files: Vec::new(),
            mounts: Vec::new(),
            items: Vec::new(),
            home_is_users: injection.home_is_users,
            launcher: None,
        };
        plan.files.extend(
            sources.skills.values().flatten().map(|file| file.under(&layout.opt.join("skills"))),
        );
        plan.files.extend(sources.scripts.iter().map(|file| file.under(&layout.own("bin"))));
        plan.create(Root::Home, File::text(PROMPT_FILE, &sources.system_prompt));
        plan.add(
            Root::Home,
            ".env",
            Change::Append(env_file(&injection.variables)?, Comments::Hash),
        );
        if let Some(identity) = &injection.git {
            plan.add(
                Root::Home,
                ".gitconfig",
                Change::Append(git_config(identity)?, Comments::Hash),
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
        layout: &Layout,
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
        let standing_prompt =
            paragraphs(&[&sources.system_prompt, instructions.unwrap_or_default()]);
        let prompt = paragraphs(&[&standing_prompt, &injection.context]);
        let prompt_file = layout.own("prompt.md");
        let skills: Vec<_> = sources.skills.values().flatten().cloned().collect();
        let mut wiring = agent.wire(&Brief {
            layout,
            credential,
            hook,
            mcp: &injection.mcp,
            standing_prompt: &standing_prompt,
            prompt: &prompt,
            prompt_file: &prompt_file,
            settings: &settings,
            outside: self
                .home_is_users
                .then_some(Outside { skills: &skills, commands: &sources.commands }),
        })?;
        self.files.push(File::text(prompt_file, prompt));
        self.files.append(&mut wiring.files);
        self.mounts = installed.mounts(layout);

        if !self.home_is_users {
            self.fill_home(conventions, sources, settings);
        }
        for (path, keys) in wiring.home_settings.drain(..) {
            self.add(Root::Home, path, Change::Merge(keys));
        }
        if injection.scope == Scope::Project {
            self.fill_project(conventions, sources);
            let settings =
                File { mode: 0o600, ..File::text(conventions.project_settings, settings_text) };
            let settings = (!injection.settings.is_empty()).then_some(settings);
            settings
                .into_iter()
                .chain(wiring.project_files.drain(..))
                .for_each(|file| self.create(Root::Project, file));
        }
        self.launcher = Some(Launcher {
            kind: installed.kind,
            program: installed.argv(layout),
            wiring,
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
        self.add(Root::Home, folder.join(conventions.settings), Change::Merge(settings)).required =
            true;
        if let Some(text) = &sources.instructions {
            let change = Change::Append(text.clone(), Comments::Html);
            self.add(Root::Home, folder.join(conventions.instructions), change).required = true;
        }
        self.fill_folder(Root::Home, folder, conventions, sources);
    }

    fn fill_project(&mut self, conventions: &Conventions, sources: &Sources) {
        let folder = Path::new(conventions.project);
        self.create(Root::Project, File::text(PROMPT_FILE, &sources.system_prompt));
        if let Some(text) = &sources.instructions {
            self.create(Root::Project, File::text(conventions.instructions, text));
        }
        self.fill_folder(Root::Project, folder, conventions, sources);
        for script in &sources.scripts {
            self.create(Root::Project, script.under(&folder.join("scripts")));
        }
    }

    /// Adds skills and commands to the agent's folder. The built-in skills stay out of the project.
    fn fill_folder(
        &mut self,
        root: Root,
        folder: &Path,
        conventions: &Conventions,
        sources: &Sources,
    ) {
        let skills = folder.join("skills");
        for (name, files) in &sources.skills {
            if root == Root::Home || sources.own_skills.contains(name) {
                let files = files.iter().map(|file| file.under(&skills)).collect();
                self.add(root, skills.join(name), Change::Create(files));
            }
        }
        if let Some(commands) = conventions.commands {
            sources
                .commands
                .iter()
                .for_each(|file| self.create(root, file.under(&folder.join(commands))));
        }
    }

    fn create(&mut self, root: Root, file: File) {
        self.add(root, file.path.clone(), Change::Create(vec![file]));
    }

    fn add(&mut self, root: Root, path: impl Into<PathBuf>, change: Change) -> &mut Item {
        let path = path.into();
        let rivals = RIVALS
            .into_iter()
            .find(|set| root == Root::Project && set.iter().any(|name| path == Path::new(name)));
        self.items.push_mut(Item {
            root,
            path,
            change,
            required: false,
            rivals: rivals.unwrap_or_default(),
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
