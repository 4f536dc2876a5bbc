//! The user's approval of a `stowbox.toml`, which an agent or a stranger could have written.
//!
//! It covers the file's place, its text, and where each path in it leads: a link planted at such a
//! path would carry any file of the host into a sandbox. It does not cover what those files hold.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::paths::real_path;

use super::caller::Settings;
use super::search::{PROJECT_FILE, find_project_file, is_owned_by_other};
use super::setting::Setting;
use super::shown::ShownSetting;
use super::text;
use crate::config::host_paths;
use crate::state::home::{check_format, read_if_present, write_json};

const FORMAT: u32 = 1;

/// What trusting a file would allow, as of when it was read.
#[derive(Debug, Serialize)]
pub struct Proposal {
    /// The file.
    pub path: PathBuf,
    /// All that it sets.
    pub settings: Vec<ShownSetting>,
    /// Each of its paths that leads somewhere else than it says, and where.
    pub links: BTreeMap<String, String>,
    /// The keys that differ from when it was last trusted, if that is known.
    #[serde(skip)]
    pub changes: Option<BTreeMap<String, KeyChange>>,
    #[serde(skip)]
    approval: Approval,
}

/// How a key has changed since its file was trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyChange {
    /// It is new.
    Added,
    /// It has another value.
    Changed,
    /// It is gone.
    Removed,
}

#[derive(Debug, Serialize, Deserialize)]
struct Approval {
    format: u32,
    #[serde(default)]
    digest: String,
    #[serde(default)]
    targets: BTreeMap<String, String>,
    /// The digest of each key's value, which may hold a password.
    #[serde(default)]
    values: Option<BTreeMap<String, String>>,
}

impl Settings<'_> {
    /// Reads the project's file, for the user to review before [`Self::trust`].
    pub fn propose_trust(&self) -> Result<Proposal> {
        let path = self.trustable_file()?;
        if !is_present(&path) {
            let message = format!("there is no {}", path.display());
            return Err(Error::new(ErrorKind::NotFound, message)
                .with_hint("Write one with `stowbox init`."));
        }
        self.proposal(&path, &read_plain_file(&path)?)
    }

    /// Trusts what was proposed, and no later state of the file.
    pub fn trust(&self, proposal: &Proposal) -> Result<()> {
        write_json(&self.approval_of(&proposal.path), &proposal.approval)
            .cannot(format_args!("record that {} is trusted", proposal.path.display()))
    }

    /// Ends the trust in the project's file. Returns the file, and whether it had any.
    pub fn revoke_trust(&self) -> Result<(PathBuf, bool)> {
        let path = self.trustable_file()?;
        match fs::remove_file(self.approval_of(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((path, false)),
            removed => removed.cannot("revoke the trust").map(|()| (path, true)),
        }
    }

    /// Says why the project's file cannot be used, if it is there and is not trusted as it stands.
    pub fn untrusted_settings(&self) -> Result<Option<String>> {
        let found = self.config.is_none().then(|| self.trusted_settings());
        Ok(found.transpose()?.and_then(Result::err))
    }

    /// Returns the settings of the `stowbox.toml` that is found from the current folder, if there is
    /// one, or why it cannot be used. It is not parsed unless trusted.
    pub(super) fn trusted_settings(&self) -> Result<Result<Vec<Setting>, String>> {
        let Some(found) = self.find_project_file() else { return Ok(Ok(Vec::new())) };
        let path = self.project_file_in(&found)?;
        if !is_present(&path) {
            let message = format!(
                "{} is trusted, and has gone from a folder that a sandbox had",
                path.display()
            );
            return Err(Error::new(ErrorKind::Failed, message)
                .with_hint("Put it back, or run `stowbox trust --revoke` to go without it."));
        }
        let refuse = |fault: &str| {
            let owner =
                if is_owned_by_other(&path) { ", which belongs to another user," } else { "" };
            Ok(Err(format!("{}{owner} {fault}", path.display())))
        };
        let Some(approval) = self.read_approval(&path)? else { return refuse("is not trusted") };
        let text = read_plain_file(&path)?;
        if approval.digest != digest(&text) {
            return refuse("has changed since it was trusted");
        }
        let settings = self.parse_file(&path, &text)?;
        let is_moved =
            |(named, target): &(String, String)| approval.targets.get(named) != Some(target);
        match targets(&settings).into_iter().find(is_moved) {
            Some((named, target)) => refuse(&format!(
                "names {named}, which has come to lead to {target} since it was trusted"
            )),
            None => Ok(Ok(settings)),
        }
    }

    pub(super) fn proposal(&self, path: &Path, text: &str) -> Result<Proposal> {
        let settings = self.parse_file(path, text)?;
        let values = settings.iter().map(|it| (it.name(), digest(&it.value.to_string()))).collect();
        let earlier = self.read_approval(path)?.and_then(|approval| approval.values);
        let changes = earlier.map(|earlier| changes(&earlier, &values));
        let approval = Approval {
            format: FORMAT,
            digest: digest(text),
            targets: targets(&settings),
            values: Some(values),
        };
        let mut links = approval.targets.clone();
        links.retain(|named, target| named != target);
        let settings = settings.iter().map(ShownSetting::from).collect();
        Ok(Proposal { path: path.to_owned(), settings, links, changes, approval })
    }

    /// Returns the nearest `stowbox.toml`. A trusted one that a sandbox may have deleted still counts.
    pub(super) fn find_project_file(&self) -> Option<PathBuf> {
        find_project_file(self.cwd, |path| {
            self.approval_of(path).exists()
                && host_paths::was_ever_writable(self.home, path).unwrap_or(true)
        })
    }

    /// Returns the project's file: the one that was named or found, or else where one would be.
    fn trustable_file(&self) -> Result<PathBuf> {
        let path = self.config.map(Path::to_owned).or_else(|| self.find_project_file());
        self.project_file_in(&self.cwd.join(path.unwrap_or(PROJECT_FILE.into())))
    }

    /// Returns `path`, which must name a project's file, in its folder's canonical path.
    pub(super) fn project_file_in(&self, path: &Path) -> Result<PathBuf> {
        let folder = path.parent().filter(|_| path.ends_with(PROJECT_FILE)).ok_or_else(|| {
            Error::invalid(format_args!("this command is for a file called {PROJECT_FILE}"))
                .with_hint("Leave out --config. A file that it names needs no trust.")
        })?;
        Ok(host_paths::resolve(self.home, &self.cwd.join(folder))?
            .canonicalize()
            .cannot(format_args!("find {}", folder.display()))?
            .join(PROJECT_FILE))
    }

    /// A damaged record counts as none, so that `trust` replaces it.
    fn read_approval(&self, path: &Path) -> Result<Option<Approval>> {
        let bytes = read_if_present(self.approval_of(path))
            .cannot(format_args!("find out whether {} is trusted", path.display()))?;
        let approval = bytes.and_then(|bytes| serde_json::from_slice::<Approval>(&bytes).ok());
        let Some(approval) = approval else { return Ok(None) };
        check_format(format_args!("the trust in {}", path.display()), approval.format, FORMAT)?;
        Ok(Some(approval))
    }

    fn approval_of(&self, path: &Path) -> PathBuf {
        self.home.path().join("trusted").join(blake3::hash(path.as_os_str().as_bytes()).to_string())
    }
}

/// Stops a command that would otherwise go on without the project's settings.
pub(super) fn refusal(fault: String) -> Error {
    Error::new(ErrorKind::Failed, fault)
        .with_hint("Read it, then run `stowbox trust`. To go without it, add `--config /dev/null`.")
}

fn changes(
    earlier: &BTreeMap<String, String>,
    now: &BTreeMap<String, String>,
) -> BTreeMap<String, KeyChange> {
    let change = |key: &String| match (earlier.get(key), now.get(key)) {
        (None, _) => Some(KeyChange::Added),
        (_, None) => Some(KeyChange::Removed),
        (old, new) => (old != new).then_some(KeyChange::Changed),
    };
    earlier.keys().chain(now.keys()).filter_map(|key| Some((key.clone(), change(key)?))).collect()
}

/// A link that leads nowhere is present, so that it is not ignored in silence.
pub(super) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Opening a FIFO that was left in a project would block.
pub(super) fn read_plain_file(path: &Path) -> Result<String> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::invalid(format_args!("{} is not a regular file", path.display())));
    }
    text::read(path)
}

fn digest(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

fn targets(settings: &[Setting]) -> BTreeMap<String, String> {
    let paths = settings.iter().flat_map(Setting::paths);
    paths.map(|path| (path.display().to_string(), real_path(path).display().to_string())).collect()
}
