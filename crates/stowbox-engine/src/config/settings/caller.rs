//! The caller that settings are read for, and how a file is read on its behalf.

use std::path::Path;

use stowbox_model::error::Result;
use stowbox_model::variables::Variables;

use super::setting::{PathBase, Setting};
use super::{file, text};
use crate::config::host_paths;
use crate::state::home::Home;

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
    pub(super) fn read_file(&self, path: &Path) -> Result<Vec<Setting>> {
        self.parse_file(path, &text::read(path)?)
    }

    pub(super) fn parse_file(&self, path: &Path, text: &str) -> Result<Vec<Setting>> {
        // A pipe, such as `<(...)`, has no folder of its own to resolve paths against.
        let is_pipe = path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let folder = path.parent().filter(|_| !is_pipe).unwrap_or(self.cwd);
        let settings = file::parse(path, text, self.path_base(folder))?;
        for path in settings.iter().flat_map(Setting::paths) {
            host_paths::resolve(self.home, &self.cwd.join(path))?;
        }
        Ok(settings)
    }

    pub(super) fn path_base<'a>(&'a self, folder: &'a Path) -> PathBase<'a> {
        PathBase { folder, home: self.variables.get("HOME") }
    }
}
