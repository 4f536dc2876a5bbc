//! What a stored project holds. It comes from a server's callers, so every name in it is checked
//! before it can become a path.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::error::{Cannot, Error, ErrorKind, Result};

/// A stored project.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Project {
    /// Its name, which also scopes its secrets, learnings, workspaces and tokens.
    pub name: String,
    /// When it last changed.
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
    /// All that its runs are given.
    #[serde(flatten)]
    pub definition: Definition,
}

/// A project in a listing.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ProjectSummary {
    /// Its name.
    pub name: String,
    /// Its repository.
    pub repo: Option<String>,
    /// The agent for a task that names none.
    pub agent: Option<String>,
    /// How many of its skills are switched on.
    pub skills: usize,
    /// How many of its commands are.
    pub commands: usize,
    /// How many of its scripts are.
    pub scripts: usize,
    /// When it last changed.
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

impl Project {
    /// Returns its line in a listing.
    pub fn summary(&self) -> ProjectSummary {
        let Definition { settings, skills, commands, scripts, .. } = &self.definition;
        let text = |value: Option<&Value>| value?.as_str().map(str::to_owned);
        ProjectSummary {
            name: self.name.clone(),
            repo: text(settings.get("repo")),
            agent: text(settings.get("agent").and_then(|agent| agent.get("name"))),
            skills: skills.values().filter(|it| it.enabled != Some(false)).count(),
            commands: commands.values().filter(|it| it.enabled != Some(false)).count(),
            scripts: scripts.values().filter(|it| it.enabled != Some(false)).count(),
            updated_at: self.updated_at,
        }
    }
}

/// The most that a project may take, as JSON.
pub const MAX_DEFINITION_BYTES: usize = 16 << 20;
/// As much as an agent is given of a prompt, instructions or a command.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 200;
const MAX_PATH_BYTES: usize = 1000;
const MAX_FILES: usize = 5000;

/// A project's settings, and the content of the files that they would name.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = ProjectDefinition)]
pub struct Definition {
    /// The keys of a `stowbox.toml`, but for `name` and those that name the files below.
    #[schema(value_type = Object)]
    pub settings: Map<String, Value>,
    /// What is added to the system prompt, in place of stowbox's own text.
    pub system_prompt: Option<String>,
    /// What serves as `CLAUDE.md` or its equal.
    pub instructions: Option<String>,
    /// The skills, by name.
    pub skills: BTreeMap<String, Skill>,
    /// The slash commands, by name.
    pub commands: BTreeMap<String, SlashCommand>,
    /// The programs to put on `PATH`, by name.
    pub scripts: BTreeMap<String, Script>,
}

/// A folder that teaches an agent something.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Skill {
    /// Whether runs get it.
    pub enabled: Option<bool>,
    /// Its files, by their paths in it. One is `SKILL.md`.
    pub files: BTreeMap<String, SkillFile>,
}

/// One file of a skill.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillFile {
    /// What it holds.
    pub content: String,
    /// How that is written.
    #[serde(default)]
    pub encoding: Encoding,
    /// Whether it can be run.
    #[serde(default)]
    pub executable: bool,
}

/// A slash command.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SlashCommand {
    /// Whether runs get it.
    pub enabled: Option<bool>,
    /// Its Markdown.
    pub content: String,
}

/// A program on the sandbox's `PATH`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// Whether runs get it.
    pub enabled: Option<bool>,
    /// What it holds.
    pub content: String,
    /// How that is written.
    #[serde(default)]
    pub encoding: Encoding,
}

/// How a file's bytes stand in a JSON string.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// As the text that they are.
    #[default]
    #[serde(alias = "utf-8")]
    Utf8,
    /// In base64. Padding and line breaks may be there or not.
    Base64,
}

impl Encoding {
    /// Returns the bytes that `content` stands for. `what` names it in an error.
    pub fn decode<'a>(self, content: &'a str, what: &str) -> Result<Cow<'a, [u8]>> {
        if self == Self::Utf8 {
            return Ok(content.as_bytes().into());
        }
        let mut digits = content.trim_end().trim_end_matches('=').as_bytes().to_vec();
        digits.retain(|digit| !digit.is_ascii_whitespace());
        BASE64_STANDARD_NO_PAD.decode(digits).map(Cow::from).map_err(|error| {
            Error::invalid(format_args!("the content of {what} is not base64: {error}"))
        })
    }

    /// Returns `bytes` as text, in base64 unless they are text already.
    pub fn encode(bytes: Vec<u8>) -> (String, Self) {
        match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => (text, Self::Utf8),
            Ok(text) => (BASE64_STANDARD.encode(text), Self::Base64),
            Err(error) => (BASE64_STANDARD.encode(error.as_bytes()), Self::Base64),
        }
    }
}

impl Definition {
    /// Reads a definition, or a whole project as it was given out. A misspelt field is refused,
    /// since it would pass for an empty one.
    pub fn from_json(document: Value) -> Result<Self> {
        let Some(fields) = document.as_object() else {
            return Err(Error::invalid("a project must be a JSON object"));
        };
        let known = serde_json::to_value(Self::default()).cannot("encode a project")?;
        let is_known =
            |field: &str| known.get(field).is_some() || matches!(field, "name" | "updated_at");
        if let Some(field) = fields.keys().find(|field| !is_known(field)) {
            return Err(Error::invalid(format_args!("a project has no field {field:?}"))
                .with_hint("The keys of a stowbox.toml, such as `repo`, go into `settings`."));
        }
        serde_json::from_value(document)
            .map_err(|error| Error::invalid(format_args!("this is not a valid project: {error}")))
    }

    /// Says whether it has anything to write as a file.
    pub fn has_files(&self) -> bool {
        self.system_prompt.is_some()
            || self.instructions.is_some()
            || self.skills.len() + self.commands.len() + self.scripts.len() > 0
    }

    /// Returns it with a JSON merge patch applied.
    pub fn patched(&self, patch: &Value) -> Result<Self> {
        let mut document = serde_json::to_value(self).cannot("encode the project")?;
        merge(&mut document, patch);
        Self::from_json(document)
    }

    /// Checks all but the settings, and takes each missing `enabled` from `earlier`.
    pub fn normalize(&mut self, earlier: Option<&Self>) -> Result<()> {
        self.check_size()?;
        for (what, text) in [
            ("the system prompt", &mut self.system_prompt),
            ("the instructions", &mut self.instructions),
        ] {
            text.take_if(|text| text.trim().is_empty());
            text.iter().try_for_each(|text| check_text(what, text))?;
        }
        let switch = |own: &mut Option<bool>, old: Option<bool>| *own = own.or(old).or(Some(true));
        for (name, skill) in &mut self.skills {
            skill.check(name)?;
            switch(&mut skill.enabled, earlier.and_then(|it| it.skills.get(name)?.enabled));
        }
        for (name, command) in &mut self.commands {
            check_name("a command", name)?;
            check_text(&format!("the command {name}"), &command.content)?;
            switch(&mut command.enabled, earlier.and_then(|it| it.commands.get(name)?.enabled));
        }
        for (name, script) in &mut self.scripts {
            check_name("a script", name)?;
            if name == "stowbox" {
                return Err(Error::invalid("a script called stowbox would hide stowbox itself"));
            }
            script.encoding.decode(&script.content, &format!("the script {name}"))?;
            switch(&mut script.enabled, earlier.and_then(|it| it.scripts.get(name)?.enabled));
        }
        Ok(())
    }

    /// Refuses a definition that is too large.
    pub fn check_size(&self) -> Result<()> {
        let in_skills: usize = self.skills.values().map(|skill| skill.files.len()).sum();
        let bytes = serde_json::to_vec(self).cannot("encode the project")?.len();
        if bytes > MAX_DEFINITION_BYTES
            || in_skills + self.commands.len() + self.scripts.len() > MAX_FILES
        {
            let message = format!("a project may hold at most 16 MiB in {MAX_FILES} files");
            return Err(Error::new(ErrorKind::TooLarge, message)
                .with_hint("Keep large files in the repository, or in an image."));
        }
        Ok(())
    }
}

impl Skill {
    fn check(&self, name: &str) -> Result<()> {
        check_name("a skill", name)?;
        if !self.files.contains_key("SKILL.md") {
            return Err(Error::invalid(format_args!("the skill {name} has no SKILL.md")));
        }
        for (path, file) in &self.files {
            let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            if path.len() > MAX_PATH_BYTES
                || !path.split('/').all(is_name)
                || folders.any(|folder| self.files.contains_key(folder))
            {
                let message = format!("the skill {name} cannot have a file at {path:?}");
                return Err(Error::invalid(message)
                    .with_hint("Give a plain path within the skill, such as scripts/run.sh."));
            }
            file.encoding.decode(&file.content, &format!("{name}/{path}"))?;
        }
        Ok(())
    }
}

fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name.len() <= MAX_NAME_BYTES
        && !name.contains(|next: char| next == '/' || next.is_control())
}

fn check_name(what: &str, name: &str) -> Result<()> {
    is_name(name).then_some(()).ok_or_else(|| {
        Error::invalid(format_args!("{name:?} cannot name {what}: it must be a file's name"))
    })
}

fn check_text(what: &str, text: &str) -> Result<()> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::new(ErrorKind::TooLarge, format_args!("{what} may hold at most 1 MiB")));
    }
    if text.contains('\0') {
        return Err(Error::invalid(format_args!("{what} cannot hold a NUL character")));
    }
    Ok(())
}

/// Applies a JSON merge patch, as RFC 7386 has it.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return *target = patch.clone() };
    let mut table = match target.take() {
        Value::Object(table) => table,
        _ => Map::new(),
    };
    for (name, change) in changes {
        match change {
            Value::Null => drop(table.shift_remove(name)),
            _ => merge(table.entry(name).or_insert(Value::Null), change),
        }
    }
    *target = table.into();
}
