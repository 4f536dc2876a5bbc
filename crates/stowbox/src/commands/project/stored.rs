//! `stowbox project`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};
use stowbox_engine::projects::{Definition, Project, ProjectSummary};
use stowbox_engine::{Error, ErrorKind, Result};
use stowbox_server::client::Method;

use crate::context::Context;
use crate::ui::records::relative;
use crate::ui::{columns, one_line};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ProjectCommand {
    /// Store a settings file and the files that it names, in place of the project of that name
    #[command(after_help = "Example:\n  stowbox project apply ./stowbox.toml")]
    Apply {
        /// The settings file [default: the nearest stowbox.toml, once trusted]
        file: Option<PathBuf>,
        /// The project's name [default: the file's `name`]
        #[arg(long)]
        name: Option<String>,
    },
    /// List the stored projects
    #[command(after_help = "Example:\n  stowbox project ls")]
    Ls,
    /// Show a project's settings and parts; --json has their content too
    #[command(after_help = "Example:\n  stowbox project show shop")]
    Show {
        /// The project
        name: String,
    },
    /// Give a skill, command or script to the project's runs again
    #[command(after_help = "Example:\n  stowbox project enable shop skill review")]
    Enable(PartArgs),
    /// Keep a skill, command or script from the project's runs
    #[command(after_help = "Example:\n  stowbox project disable shop skill review")]
    Disable(PartArgs),
    /// Delete a project; its secrets, learnings and workspaces stay
    #[command(after_help = "Example:\n  stowbox project rm shop")]
    Rm {
        /// The project
        name: String,
    },
}

#[derive(Args)]
pub(crate) struct PartArgs {
    /// The project
    name: String,
    /// What sort of part it is
    kind: Part,
    /// The part's name
    item: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Skill,
    Command,
    Script,
}

impl ProjectCommand {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let ui = &context.ui;
        match self {
            Self::Apply { file, name } => {
                let here = context.local_engine()?.with_config(file.or(context.config.clone()));
                let (own_name, definition) = here.projects().read_file()?;
                let name = name.or(own_name).ok_or_else(|| {
                    Error::invalid("the settings name no project")
                        .with_hint("Set `name` in the file, or add --name.")
                })?;
                let project = context.dispatch(
                    |engine| engine.projects().put(&name, definition.clone()),
                    |server| {
                        server.fetch(
                            server
                                .request(Method::PUT, &["projects", &name], &())
                                .json(&definition),
                        )
                    },
                )?;
                ui.note(&format!("Stored {name}. Use it with `stowbox run --project {name}`."));
                ui.result(&project.summary(), String::new)
            }
            Self::Ls => {
                let all = context.dispatch(
                    |engine| engine.projects().list(),
                    |server| server.list(&["projects"], &()),
                )?;
                let header =
                    ["NAME", "REPOSITORY", "AGENT", "SKILLS", "COMMANDS", "SCRIPTS", "UPDATED"];
                ui.result(&all, || {
                    columns([header.map(String::from)].into_iter().chain(all.iter().map(row)))
                })
            }
            Self::Show { name } => {
                let project = read(context, &name)?;
                ui.result(&project, || columns(describe(&project.definition)))
            }
            Self::Enable(part) => part.set(context, true),
            Self::Disable(part) => part.set(context, false),
            Self::Rm { name } => {
                context.dispatch(
                    |engine| engine.projects().remove(&name),
                    |server| {
                        server
                            .send(server.request(Method::DELETE, &["projects", &name], &()))
                            .map(drop)
                    },
                )?;
                ui.result(&json!({"name": name}), String::new)
            }
        }
    }
}

impl PartArgs {
    fn set(self, context: &Context, is_on: bool) -> Result<()> {
        let Self { name, kind, item } = self;
        let (noun, field) = (kind.noun(), format!("{}s", kind.noun()));
        if !kind.switches(&read(context, &name)?.definition).iter().any(|(known, _)| *known == item)
        {
            return Err(Error::new(
                ErrorKind::NotFound,
                format_args!("project {name} has no {noun} {item}"),
            )
            .with_hint(format_args!("`stowbox project show {name}` lists them.")));
        }
        let patch = json!({field: {&item: {"enabled": is_on}}});
        let project = context.dispatch(
            |engine| engine.projects().patch(&name, &patch),
            |server| {
                server.fetch(server.request(Method::PATCH, &["projects", &name], &()).json(&patch))
            },
        )?;
        context.ui.note(&format!("The {noun} {item} is {}.", on_or_off(is_on)));
        context.ui.result(&project.summary(), String::new)
    }
}

impl Part {
    fn noun(self) -> &'static str {
        match self {
            Self::Skill => "skill",
            Self::Command => "command",
            Self::Script => "script",
        }
    }

    fn switches(self, project: &Definition) -> Vec<(&str, Option<bool>)> {
        match self {
            Self::Skill => project.skills.iter().map(|(name, it)| (&**name, it.enabled)).collect(),
            Self::Command => {
                project.commands.iter().map(|(name, it)| (&**name, it.enabled)).collect()
            }
            Self::Script => {
                project.scripts.iter().map(|(name, it)| (&**name, it.enabled)).collect()
            }
        }
    }
}

fn read(context: &Context, name: &str) -> Result<Project> {
    context.dispatch(
        |engine| engine.projects().get(name),
        |server| server.get(&["projects", name], &()),
    )
}

fn row(project: &ProjectSummary) -> [String; 7] {
    let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
    [
        project.name.clone(),
        or_dash(&project.repo),
        or_dash(&project.agent),
        project.skills.to_string(),
        project.commands.to_string(),
        project.scripts.to_string(),
        relative(project.updated_at),
    ]
}

fn describe(project: &Definition) -> Vec<[String; 2]> {
    let mut rows: Vec<_> =
        project.settings.iter().flat_map(|(key, value)| flatten(key.clone(), value)).collect();
    for (what, text) in
        [("system prompt", &project.system_prompt), ("instructions", &project.instructions)]
    {
        rows.extend(text.as_ref().map(|text| [what.into(), one_line(text, 60)]));
    }
    for kind in Part::value_variants() {
        for (name, enabled) in kind.switches(project) {
            rows.push([
                format!("{} {name}", kind.noun()),
                on_or_off(enabled != Some(false)).into(),
            ]);
        }
    }
    rows
}

fn flatten(key: String, value: &Value) -> Vec<[String; 2]> {
    match value.as_object() {
        Some(table) => {
            table.iter().flat_map(|(name, inner)| flatten(format!("{key}.{name}"), inner)).collect()
        }
        None => vec![[key, value.to_string()]],
    }
}

fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}
