//! Settings: variables, the project's file and the user's, in that order of precedence.
//!
//! Each source becomes a list of checked values, and the lists are merged key by key. Every run
//! comes this way, so nothing here opens the database.

mod env_file;
mod file;
mod init;
mod keys;
mod schema;
mod search;
mod setting;
mod shown;
mod stored;
pub(crate) mod text;
mod trust;
mod variables;

use std::path::Path;

pub use env_file::read_env_file;
pub use schema::schema;
pub use shown::ShownSetting;
pub use trust::{Change, Proposal};

use super::host_paths;
use crate::model::error::Result;
use crate::model::mail::settings::MailSettings;
use crate::model::request::RunRequest;
use crate::model::server::settings::ServerSettings;
use crate::model::variables::Variables;
use crate::state::home::Home;
use keys::KEYS;
use setting::{Anchor, Setting, Source};

const PROJECT_FILE: &str = "stowbox.toml";
const USER_FILE: &str = "config.toml";

/// The settings that apply to one caller. They are read anew for each call.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub(crate) home: &'a Home,
    pub(crate) variables: &'a Variables,
    pub(crate) cwd: &'a Path,
    /// The project's settings file, if the caller named one.
    pub(crate) config: Option<&'a Path>,
}

impl Settings<'_> {
    /// Returns what the settings ask of every run. A front end lays its own options over it.
    pub fn defaults(&self) -> Result<RunRequest> {
        request_of(&self.merged_settings()?)
    }

    pub(crate) fn read_server_settings(&self) -> Result<ServerSettings> {
        let mut server = ServerSettings::default();
        self.merged_settings()?
            .iter()
            .try_for_each(|setting| setting.apply_to_server(&mut server))?;
        Ok(server)
    }

    pub(crate) fn read_mail_settings(&self) -> Result<MailSettings> {
        let mut mail = MailSettings::default();
        self.merged_settings()?.iter().try_for_each(|setting| setting.apply_to_mail(&mut mail))?;
        Ok(mail)
    }

    /// Returns every setting that has a value, with where it came from.
    pub fn shown(&self) -> Result<Vec<ShownSetting>> {
        let given = self.merged_settings()?;
        let mut shown = Vec::new();
        for key in KEYS {
            let default = key.default().map(|value| Setting {
                key,
                entry: Vec::new(),
                value,
                source: Source::Default,
            });
            let mut own = given.iter().filter(|setting| setting.key.name == key.name);
            let first = own.next().or(default.as_ref());
            shown.extend(first.into_iter().chain(own).map(ShownSetting::from));
        }
        Ok(shown)
    }

    fn merged_settings(&self) -> Result<Vec<Setting>> {
        let mut merged = self.user_settings()?;
        overlay(&mut merged, self.project_settings()?);
        overlay(&mut merged, variables::read(self.variables, self.anchor(self.cwd))?);
        Ok(merged)
    }

    fn user_settings(&self) -> Result<Vec<Setting>> {
        let file = self.home.path().join(USER_FILE);
        if trust::is_present(&file) { self.read_file(&file) } else { Ok(Vec::new()) }
    }

    fn project_settings(&self) -> Result<Vec<Setting>> {
        match self.config {
            Some(path) => {
                let path = self.cwd.join(path);
                host_paths::check_file(self.home, &path)?;
                self.read_file(&path)
            }
            None => self.trusted_settings()?.map_err(trust::refusal),
        }
    }

    fn read_file(&self, path: &Path) -> Result<Vec<Setting>> {
        self.parse_file(path, &text::read(path)?)
    }

    fn parse_file(&self, path: &Path, text: &str) -> Result<Vec<Setting>> {
        // A pipe, such as `<(...)`, stands in no folder that its paths could mean.
        let is_pipe = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let folder = path.parent().filter(|_| !is_pipe).unwrap_or(self.cwd);
        let settings = file::parse(path, text, self.anchor(folder))?;
        settings
            .iter()
            .flat_map(Setting::paths)
            .try_for_each(|it| host_paths::resolve(self.home, &self.cwd.join(it)).map(drop))?;
        Ok(settings)
    }

    fn anchor<'a>(&'a self, folder: &'a Path) -> Anchor<'a> {
        Anchor { folder, home: self.variables.get("HOME") }
    }
}

/// Returns what `settings`, the lowest source's first, ask of a run.
fn request_of(settings: &[Setting]) -> Result<RunRequest> {
    let mut request = RunRequest::default();
    settings.iter().try_for_each(|setting| setting.apply(&mut request))?;
    let find = |name| settings.iter().enumerate().find(|(_, it)| it.key.name == name);
    // A `forge` describes the `repo` beside it or below it.
    request.git.is_forge_unbound = find("forge").is_some_and(|(index, forge)| {
        find("repo").is_none_or(|(at, repo)| at > index && !repo.source.is_beside(&forge.source))
    });
    Ok(request)
}

/// Lays `upper` over `lower`. Another agent or repository does not inherit what described the old one.
fn overlay(lower: &mut Vec<Setting>, upper: Vec<Setting>) {
    for new in &upper {
        let is_changed = lower.iter().any(|old| old.overlaps(new) && old.value != new.value);
        let describes_the_old = |old: &Setting| is_changed && old.key.owner == Some(new.key.name);
        lower.retain(|old| !old.overlaps(new) && !describes_the_old(old));
    }
    lower.extend(upper);
}
