//! Merges the user's file, the project's file and the variables, key by key.

use stowbox_model::error::Result;
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::mail::settings::MailSettings;
use stowbox_model::request::RunRequest;
use stowbox_model::server::settings::ServerSettings;

use super::caller::Settings;
use super::keys::KEYS;
use super::setting::{Setting, SettingSource};
use super::shown::ShownSetting;
use super::{trust, variables};
use crate::config::host_paths;

const USER_FILE: &str = "config.toml";

impl Settings<'_> {
    /// Returns the default request of every run. A front end's options override it.
    pub fn defaults(&self) -> Result<RunRequest> {
        request_of(&self.merged_settings()?)
    }

    pub(crate) fn read_server_settings(&self) -> Result<ServerSettings> {
        let mut server = ServerSettings::default();
        self.merged_settings()?.iter().try_for_each(|it| it.apply_to_server(&mut server))?;
        Ok(server)
    }

    pub(crate) fn read_mail_settings(&self) -> Result<MailSettings> {
        let mut mail = MailSettings::default();
        self.merged_settings()?.iter().try_for_each(|setting| setting.apply_to_mail(&mut mail))?;
        Ok(mail)
    }

    /// Reads the user's file and the variables alone.
    pub(crate) fn read_github_app(&self) -> Result<GitHubAppSettings> {
        let (mut merged, mut app) = (self.user_settings()?, GitHubAppSettings::default());
        overlay(&mut merged, variables::read(self.variables, self.path_base(self.cwd))?);
        merged.iter().try_for_each(|setting| setting.apply_to_github_app(&mut app))?;
        Ok(app)
    }

    /// Returns every setting that has a value, with where it came from.
    pub fn shown(&self) -> Result<Vec<ShownSetting>> {
        let given = self.merged_settings()?;
        let mut shown = Vec::new();
        for key in KEYS {
            let (entry, source) = (Vec::new(), SettingSource::Default);
            let default = key.default().map(|value| Setting { key, entry, value, source });
            let mut own = given.iter().filter(|setting| setting.key.name == key.name);
            let first = own.next().or(default.as_ref());
            shown.extend(first.into_iter().chain(own).map(ShownSetting::from));
        }
        Ok(shown)
    }

    fn merged_settings(&self) -> Result<Vec<Setting>> {
        let mut merged = self.user_settings()?;
        overlay(&mut merged, self.project_settings()?);
        overlay(&mut merged, variables::read(self.variables, self.path_base(self.cwd))?);
        Ok(merged)
    }

    pub(super) fn user_settings(&self) -> Result<Vec<Setting>> {
        let file = self.home.path().join(USER_FILE);
        if trust::is_present(&file) { self.read_file(&file) } else { Ok(Vec::new()) }
    }

    pub(super) fn project_settings(&self) -> Result<Vec<Setting>> {
        let settings = match self.config {
            Some(path) => {
                let path = self.cwd.join(path);
                host_paths::check_file(self.home, &path)?;
                self.read_file(&path)
            }
            None => self.trusted_settings()?.map_err(trust::refusal),
        }?;
        settings.iter().try_for_each(Setting::check_in_project_file).map(|()| settings)
    }
}

/// Returns what `settings`, the lowest source's first, ask of a run.
pub(super) fn request_of(settings: &[Setting]) -> Result<RunRequest> {
    let mut request = RunRequest::default();
    settings.iter().try_for_each(|setting| setting.apply(&mut request))?;
    let find = |name| settings.iter().enumerate().find(|(_, it)| it.key.name == name);
    // A `forge` describes the `repo` beside it or below it.
    request.git.is_forge_unbound = find("forge").is_some_and(|(index, forge)| {
        find("repo").is_none_or(|(at, repo)| at > index && !repo.source.is_beside(&forge.source))
    });
    Ok(request)
}

/// Overrides `lower` with `upper`. Changing the agent or the repository drops the keys that described
/// the old one.
pub(super) fn overlay(lower: &mut Vec<Setting>, upper: Vec<Setting>) {
    for new in &upper {
        let is_changed = lower.iter().any(|old| old.overlaps(new) && old.value != new.value);
        let describes_the_old = |old: &Setting| is_changed && old.key.owner == Some(new.key.name);
        lower.retain(|old| !old.overlaps(new) && !describes_the_old(old));
    }
    lower.extend(upper);
}
