//! One value of one key, with where it came from.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stowbox_git::SigningKey;
use stowbox_model::error::{Error, Result};
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::mail::settings::MailSettings;
use stowbox_model::request::RunRequest;
use stowbox_model::request::image::ImageSource;
use stowbox_model::server::settings::ServerSettings;

use super::keys::{Key, Shape, Target};
use super::search::PROJECT_FILE;

/// A value that has its key's shape, has passed its key's checks, and holds no relative path.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) key: &'static Key,
    /// Its path within the key's table, if the key is a table.
    pub(super) entry: Vec<String>,
    pub(super) value: Value,
    pub(super) source: SettingSource,
}

#[derive(Clone)]
pub(super) enum SettingSource {
    Default,
    File { path: PathBuf, line: usize },
    Variable(String),
}

impl SettingSource {
    /// Says whether both are lines of one file, or both are variables.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { path, .. }, Self::File { path: other, .. }) => path == other,
            _ => matches!((self, other), (Self::Variable(_), Self::Variable(_))),
        }
    }
}

impl Display for SettingSource {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => formatter.write_str("default"),
            Self::File { path, line } => write!(formatter, "{}:{line}", path.display()),
            Self::Variable(name) => formatter.write_str(name),
        }
    }
}

/// The folders against which one source's relative paths are resolved.
#[derive(Clone, Copy)]
pub(super) struct PathBase<'a> {
    pub(super) folder: &'a Path,
    pub(super) home: Option<&'a str>,
}

impl Setting {
    pub(super) fn new(
        key: &'static Key,
        entry: Vec<String>,
        value: Value,
        source: SettingSource,
        path_base: PathBase,
    ) -> Result<Self> {
        let number = match (key.shape, value.as_str()) {
            (Shape::Count(..) | Shape::Number, Some(text)) => {
                text.trim().replace('_', "").parse().ok()
            }
            _ => None,
        };
        let mut setting = Self { key, entry, value: number.map_or(value, Value::Number), source };
        if !fits(key.shape, &setting.value) {
            return Err(setting.fault(format_args!(" must be {}", key.shape.describe())));
        }
        let checked = (normalize(key.shape, &mut setting.value, path_base))
            .and_then(|()| setting.apply(&mut RunRequest::default()))
            .and_then(|()| setting.apply_to_server(&mut ServerSettings::default()))
            .and_then(|()| setting.apply_to_mail(&mut MailSettings::default()))
            .and_then(|()| setting.apply_to_github_app(&mut GitHubAppSettings::default()));
        match checked {
            Ok(()) => Ok(setting),
            Err(error) => Err(Error {
                hint: error.hint,
                ..setting.fault(format_args!(": {}", error.message))
            }),
        }
    }

    pub(super) fn apply(&self, request: &mut RunRequest) -> Result<()> {
        let Target::Run(set) = self.key.set else { return Ok(()) };
        if let ("on_finish", SettingSource::File { path, .. }) = (self.key.name, &self.source) {
            let folder = path.parent().filter(|_| path.ends_with(PROJECT_FILE));
            request.job.on_finish_folder = folder.map(Path::to_owned);
        }
        if let ("base", SettingSource::File { .. }) = (self.key.name, &self.source) {
            request.git.base_in_file = self.value.as_str().map(str::to_owned);
        }
        let value = self.entry.iter().rfold(self.value.clone(), |inner, name| json!({name: inner}));
        set(request, value)
    }

    pub(super) fn apply_to_server(&self, server: &mut ServerSettings) -> Result<()> {
        let Target::Server(set) = self.key.set else { return Ok(()) };
        set(server, self.value.clone())
    }

    pub(super) fn apply_to_mail(&self, mail: &mut MailSettings) -> Result<()> {
        let Target::Mail(set) = self.key.set else { return Ok(()) };
        set(mail, self.value.clone())
    }

    pub(super) fn apply_to_github_app(&self, app: &mut GitHubAppSettings) -> Result<()> {
        let Target::GitHubApp(set) = self.key.set else { return Ok(()) };
        set(app, self.value.clone())
    }

    /// Refuses a key that a project's file may not set.
    pub(super) fn check_in_project_file(&self) -> Result<()> {
        let Target::GitHubApp(_) = self.key.set else { return Ok(()) };
        Err(self.fault(" cannot be set by a project").with_hint(format_args!(
            "Put it in config.toml in STOWBOX_HOME, or set {}.",
            self.key.variable().unwrap_or_default()
        )))
    }

    /// Returns its dotted name, as in `env.NODE_ENV`.
    pub(super) fn name(&self) -> String {
        self.entry.iter().fold(self.key.name.to_owned(), |name, part| name + "." + part)
    }

    /// Says whether the two cannot both hold: they have one name, or one lies within the other.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.key.name == other.key.name && self.entry.iter().zip(&other.entry).all(|(a, b)| a == b)
    }

    /// Returns the files and folders of the host that it names.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        let values = match (self.key.shape, &self.value) {
            (Shape::Paths, Value::Array(items)) => items.as_slice(),
            (Shape::Path | Shape::Location | Shape::Repository | Shape::SigningKey, one) => {
                std::slice::from_ref(one)
            }
            _ => &[],
        };
        values.iter().filter_map(Value::as_str).map(Path::new).filter(|path| path.is_absolute())
    }

    pub(super) fn fault(&self, fault: impl Display) -> Error {
        Error::invalid(format_args!("{}: `{}`{fault}", self.source, self.name()))
    }
}

fn fits(shape: Shape, value: &Value) -> bool {
    let is_list = || value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
    match shape {
        Shape::Text
        | Shape::Command
        | Shape::Image
        | Shape::SigningKey
        | Shape::Path
        | Shape::Location
        | Shape::Repository => value.is_string(),
        Shape::Choice(names) => value
            .as_str()
            .is_some_and(|given| names.iter().any(|name| name.eq_ignore_ascii_case(given.trim()))),
        Shape::Duration => value.is_string() || value.is_number(),
        Shape::Count(least, most) => value.as_u64().is_some_and(|it| (least..=most).contains(&it)),
        Shape::Boolean => value.is_boolean(),
        Shape::Number => value.is_number(),
        Shape::Texts | Shape::Paths => is_list(),
        Shape::Setup => is_list() || value == "auto" || value == "none",
        // The reader of files, which knows their lines, checks the entries of tables.
        Shape::Variables | Shape::Anything | Shape::Servers => true,
    }
}

/// Trims each string, and makes paths absolute.
fn normalize(shape: Shape, value: &mut Value, path_base: PathBase) -> Result<()> {
    let text = match value {
        Value::String(text) => text,
        Value::Array(items) => {
            return items.iter_mut().try_for_each(|item| normalize(shape, item, path_base));
        }
        _ => return Ok(()),
    };
    if text.contains('\0') {
        return Err(Error::invalid("a string cannot hold a NUL character"));
    }
    let given = text.trim();
    *text = match shape {
        _ if shape.is_table() => return Ok(()),
        _ if given.is_empty() => {
            return Err(
                Error::invalid("the string is empty").with_hint("Fill it in, or leave it out.")
            );
        }
        Shape::Choice(_) => given.to_ascii_lowercase(),
        Shape::Location | Shape::Repository if given.contains("://") => given.to_owned(),
        Shape::Repository if is_host_and_path(given, path_base) => given.to_owned(),
        Shape::Path | Shape::Paths | Shape::Location | Shape::Repository => {
            absolute(given, path_base)?
        }
        Shape::SigningKey if is_key_file(given, path_base) => absolute(given, path_base)?,
        Shape::Image => match ImageSource::of(given).path() {
            Some(path) => absolute(&path.to_string_lossy(), path_base)?,
            None => given.to_owned(),
        },
        _ => given.to_owned(),
    };
    Ok(())
}

/// As for git, a folder of that name wins.
fn is_host_and_path(text: &str, path_base: PathBase) -> bool {
    text.split_once(':').is_some_and(|(host, _)| !host.contains('/'))
        && !path_base.folder.join(text).exists()
}

fn is_key_file(text: &str, path_base: PathBase) -> bool {
    !SigningKey::is_public_key(text)
        && (text.contains('/') || path_base.folder.join(text).is_file())
}

fn absolute(text: &str, path_base: PathBase) -> Result<String> {
    let path = Path::new(text);
    let path = match (path.strip_prefix("~"), path_base.home) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        (Ok(_), None) => return Err(Error::invalid("`~` stands for HOME, which is not set")),
        (Err(_), _) => path.to_owned(),
    };
    let path: PathBuf = path_base.folder.join(path).components().collect();
    path.into_os_string().into_string().map_err(|_| Error::invalid("its full path is not UTF-8"))
}
