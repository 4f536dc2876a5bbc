//! Decides whether an address in `.gitmodules` or `.lfsconfig` gets the user's credentials.
//!
//! Anyone may have written those files. So credentials go only to the same owner's other
//! repositories, and to the hosts that the user listed. Every other address is fetched anonymously.

use std::path::Path;

use crate::{HostGit, Oid, Principal, Remote, Result, RunRepo};

impl RunRepo {
    /// Returns whether `remote`, which this repository names, must be fetched anonymously.
    ///
    /// `is_named_in` returns whether a commit names `remote` too. It is used for a caller that is
    /// limited to one project, since that caller could have pushed the base itself.
    pub(crate) fn is_untrusted(
        &self,
        remote: &Remote,
        is_named_in: impl Fn(&Oid) -> Result<bool>,
    ) -> Result<bool> {
        let Some(access) = self.host.access() else { return Ok(false) };
        let parent = &self.source().remote;
        let is_anonymous = self.host.is_anonymous();
        let is_trusted = if remote.is_local() {
            let folder = Path::new(remote.as_str());
            if parent.is_local() && folder.starts_with(parent.as_str()) {
                return Ok(false);
            }
            match access.principal() {
                Principal::User => is_beside(parent, folder) || self.host.allows_any_folder()?,
                _ => access.allows_folder(folder),
            }
        } else {
            access.is_trusted_host(remote) || (!is_anonymous && parent.has_same_owner(remote))
        };
        if !is_trusted || access.principal() != Principal::ProjectCaller {
            return Ok(!is_trusted);
        }
        Ok(is_anonymous || !self.is_reviewed(is_named_in)?)
    }

    /// Returns whether `is_named_in` holds for a commit that a project's token cannot have pushed:
    /// the tip of the default branch, or of the project's base.
    fn is_reviewed(&self, is_named_in: impl Fn(&Oid) -> Result<bool>) -> Result<bool> {
        let refs = self.refs()?;
        let default = self.spec.default_branch.iter().map(ToString::to_string);
        for name in default.chain(self.host.project_base().map(str::to_owned)) {
            let tip = |kind: &str| refs.0.get(&format!("refs/{kind}/{name}"));
            if tip("heads").or_else(|| tip("tags")).map_or(Ok(false), &is_named_in)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the git to use for an address that this repository names. The run's token goes only
    /// to its own origin.
    pub(crate) fn git_for(&self, remote: &Remote, is_untrusted: bool) -> HostGit {
        let origin = self.source().remote.http_origin();
        let mut git = self.host.clone().with_anonymous(is_untrusted).with_project_base(None);
        if origin.is_none() || origin != remote.http_origin() {
            git = git.with_credential(|| Ok(None));
        }
        git
    }
}

impl HostGit {
    /// Reads `protocol.file.allow`, without which git itself clones no submodule from a folder.
    fn allows_any_folder(&self) -> Result<bool> {
        Ok(self.setting("protocol.file.allow")?.is_some_and(|policy| policy == "always"))
    }
}

/// Bare repositories in one folder count as having one owner. A checkout may be a clone of anyone's
/// repository.
fn is_beside(parent: &Remote, folder: &Path) -> bool {
    let parent = Path::new(parent.as_str());
    !parent.join(".git").exists() && parent.parent().is_some_and(|own| folder.starts_with(own))
}

/// Adds a hint to the reason why an anonymous fetch from `remote` failed.
pub(crate) fn explain_anonymous(why: &str, remote: &Remote) -> String {
    format!(
        "{why} (your credentials and private addresses are used for it only if \
         `git.submodule_hosts` names {})",
        remote.host().unwrap_or_default()
    )
}
