//! The settings of a stored project: a `stowbox.toml` as JSON, which a server's caller may have written.

use std::path::Path;

use serde_json::{Map, Value, json};
use stowbox_git::Remote;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::request::RunRequest;

use super::caller::Settings;
use super::keys::{SIGNING_KEY, Shape, merge};
use super::merge::{overlay, request_of};
use super::setting::{PathBase, Setting};
use super::{file, variables};

type JsonTable = Map<String, Value>;

/// The keys that describe a project, with every key of the tables among them. Any other is about
/// the machine, so a new key is closed to a server's callers until it is listed here.
const PROJECT_KEYS: &[&str] = &[
    "name",
    "repo",
    "base",
    "forge",
    "depth",
    "image",
    "timeout",
    "memory",
    "cpus",
    "pids",
    "disk",
    "idle_timeout",
    "keep",
    "allow",
    "secrets",
    "setup",
    "setup_secrets",
    "check",
    "check_retries",
    "max_tokens",
    "env",
    "git",
    "pr",
    "agent",
];
/// The tables that no stored project can set.
const MACHINE_TABLES: &[&str] = &["server", "mail", "github_app"];

impl Setting {
    fn table(&self) -> &'static str {
        self.key.name.split('.').next().unwrap_or_default()
    }

    fn is_about_the_project(&self) -> bool {
        PROJECT_KEYS.contains(&self.table()) && self.key.name != SIGNING_KEY
    }

    /// A stored project holds such files itself.
    fn names_agent_files(&self) -> bool {
        self.table() == "agent" && matches!(self.key.shape, Shape::Path | Shape::Paths)
    }
}

impl Settings<'_> {
    /// Returns what the project's file alone asks of a run, and those of its settings that can be stored.
    pub(crate) fn project_file(&self) -> Result<(RunRequest, JsonTable)> {
        if self.config.is_none() && self.find_project_file().is_none() {
            return Err(Error::new(ErrorKind::NotFound, "there is no stowbox.toml here")
                .with_hint("Write one with `stowbox init`, or name a file."));
        }
        let mut settings = self.project_settings()?;
        let request = request_of(&settings)?;
        settings.retain(|it| !it.names_agent_files() && !MACHINE_TABLES.contains(&it.table()));
        Ok((request, table_of(&settings)))
    }

    /// Returns the defaults with `stored` in place of what the project's file says of its own project.
    pub(crate) fn defaults_under(&self, stored: &JsonTable) -> Result<RunRequest> {
        let (mut merged, mut local) = (self.user_settings()?, self.project_settings()?);
        // Only the owner may store `forge_url`, but it describes the file's own repository.
        local.retain(|setting| !setting.is_about_the_project() && setting.key.name != "forge_url");
        overlay(&mut merged, local);
        overlay(&mut merged, parse(stored)?);
        overlay(&mut merged, variables::read(self.variables, self.path_base(self.cwd))?);
        request_of(&merged)
    }

    /// Checks the settings for the project `name`, and returns them in canonical form, with what
    /// the changed ones ask of a run. What the machine's owner stored `before` may stay.
    pub(crate) fn check_stored(
        name: &str,
        given: &JsonTable,
        before: Option<&JsonTable>,
        is_owner: bool,
    ) -> Result<(JsonTable, RunRequest)> {
        let mut settings = parse(given)?;
        let old = before.map(parse).transpose().unwrap_or_default().unwrap_or_default();
        let is_new =
            |new: &&Setting| !old.iter().any(|old| old.overlaps(new) && old.value == new.value);
        let changed: Vec<_> = settings.iter().filter(is_new).cloned().collect();
        changed.iter().try_for_each(|setting| Self::check_storable(name, setting, is_owner))?;
        let asked = request_of(&changed)?;
        settings.retain(|setting| setting.key.name != "name");
        Ok((table_of(&settings), asked))
    }

    fn check_storable(project: &str, setting: &Setting, is_owner: bool) -> Result<()> {
        let key = setting.key.name;
        let refuse = |fault: &str, hint: &str| {
            Err(Error::invalid(format_args!("a stored project's `{key}` {fault}")).with_hint(hint))
        };
        let has_login = |repo| Remote::parse(repo, Path::new("/")).is_ok_and(|it| it.1.is_some());
        if key == "name" && setting.value != project {
            refuse(&format!("must be {project}"), "Leave it out.")
        } else if key == "repo" && setting.value.as_str().is_some_and(has_login) {
            refuse(
                "cannot hold a password or a token, since all who read the project would see it",
                "Store the token as a secret, such as GH_TOKEN.",
            )
        } else if setting.names_agent_files() {
            refuse(
                "cannot name a path",
                "Give the content, in the project's field of that name, or use `stowbox project apply`.",
            )
        } else if MACHINE_TABLES.contains(&setting.table()) {
            refuse("cannot be set", "It belongs in the server's config.toml.")
        } else if setting.is_about_the_project() || is_owner {
            Ok(())
        } else {
            Err(Error::forbidden(format_args!(
                "`{key}` is about the server's machine, not the project"
            ))
            .with_hint("Leave it out, or run `stowbox project apply` there, with no STOWBOX_URL."))
        }
    }
}

/// Reads stored settings by the rules of a file, so that the two cannot differ.
fn parse(settings: &JsonTable) -> Result<Vec<Setting>> {
    let text = toml::to_string(settings).map_err(|error| {
        Error::invalid(format_args!("the project's settings hold what TOML cannot: {error}"))
            .with_hint("Leave out a key that has no value.")
    })?;
    let path_base = PathBase { folder: Path::new("/"), home: None };
    file::parse(Path::new("settings"), &text, path_base).map_err(|error| {
        // The line is one of a text that nobody has seen.
        let fault = error.message.split_once(": ").map_or(&*error.message, |(_, fault)| fault);
        let message = format!("in the project's settings, {fault}");
        Error { kind: ErrorKind::Invalid, message, hint: error.hint.clone() }
    })
}

fn table_of(settings: &[Setting]) -> JsonTable {
    let mut table = JsonTable::new();
    for Setting { key, entry, value, .. } in settings {
        let names = key.name.split('.').chain(entry.iter().map(String::as_str));
        if let Value::Object(nested) =
            names.rfold(value.clone(), |inner, name| json!({name: inner}))
        {
            merge(&mut table, nested);
        }
    }
    table
}
