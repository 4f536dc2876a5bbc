//! Finds who the machine's user is to git.

use std::path::Path;

use crate::process::Runnable;
use crate::text::records;
use crate::{HostGit, Identity, Remote};

impl HostGit {
    /// Returns the user's `user.name` and `user.email`, as they apply to `remote`.
    ///
    /// The settings of the checkout at `folder` count only if that is `remote` or a clone of it, so
    /// that an address for one repository is not published in another.
    pub fn user(&self, folder: &Path, remote: Option<&Remote>) -> Option<Identity> {
        let own_folder = remote
            .map(|it| Path::new(it.as_str()))
            .filter(|it| it.is_absolute() && it.join(".git").exists());
        let settings = self.user_settings(own_folder.unwrap_or(folder));
        let is_clone_of = |remote: &Remote| {
            let mut urls = settings.iter().filter(|(key, _)| key.starts_with("remote."));
            urls.any(|(_, url)| remote.is_named_by(url, folder))
        };
        let is_elsewhere = settings.iter().any(|(key, _)| key == "core.repositoryformatversion")
            && own_folder.is_none()
            && remote.is_some_and(|remote| !is_clone_of(remote));
        let settings = if is_elsewhere { self.user_settings(Path::new("/")) } else { settings };
        let last = |name: &str| settings.iter().rfind(|(key, _)| key == name).map(|(_, it)| it);
        Identity::new(last("user.name")?, last("user.email")?).ok()
    }

    fn user_settings(&self, folder: &Path) -> Vec<(String, String)> {
        let keys = r"^(user\.(name|email)|remote\..*\.url|core\.repositoryformatversion)$";
        let ask = self.configured(folder).in_checkout(folder);
        let answer = ask.args(["config", "-z", "--get-regexp", keys]).run().unwrap_or_default();
        let pairs = records(&answer).filter_map(|it| str::from_utf8(it).ok()?.split_once('\n'));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }
}

impl Remote {
    /// Returns whether `url`, as a checkout at `folder` has it, is this repository by any protocol.
    pub fn is_named_by(&self, url: &str, folder: &Path) -> bool {
        let place = |remote: &Self| match remote.repository_path().filter(|_| !remote.is_local()) {
            Some(path) => (remote.host(), path.to_lowercase()),
            None => (None, remote.as_str().trim_end_matches("/.git").to_owned()),
        };
        Self::parse(url, folder).is_ok_and(|(other, _)| place(&other) == place(self))
    }
}
