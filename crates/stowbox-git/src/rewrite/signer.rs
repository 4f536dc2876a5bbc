//! Signs commits with the host's git, and so with the user's `ssh-keygen`, `gpg` and their agents.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::commit::{Commit, Person};
use crate::process::Runnable;
use crate::{Error, Oid, Result, RunRepo, SigningKey};

impl RunRepo {
    /// Fails if the run has a key that cannot sign.
    pub fn check_signing_key(&self) -> Result<()> {
        let rules = &self.commit_rules;
        let Some(key) = &rules.signing_key else { return Ok(()) };
        let person = Person {
            name: rules.committer.name.clone().into(),
            email: rules.committer.email.clone().into(),
            date: format!("{} +0000", rules.started_at),
        };
        let tree = self.spec.format.empty_tree();
        let probe = Commit {
            oid: tree.clone(),
            tree,
            parents: Vec::new(),
            author: person.clone(),
            committer: person,
            message: b"Check that the key can sign\n".into(),
            is_signed: false,
        };
        sign(self, key, &probe).map(drop)
    }
}

/// Writes `commit` with a signature, and returns its new id.
pub(super) fn sign(repo: &RunRepo, key: &SigningKey, commit: &Commit) -> Result<Oid> {
    let mut call = (repo.host.configured(&repo.dir))
        .config("gpg.format", if key.is_gpg() { "openpgp" } else { "ssh" })
        .config("i18n.commitEncoding", "UTF-8")
        // A `gpg-agent` that this starts is the user's, and must outlive the run.
        .env("STOWBOX_CHILD_OF", "")
        .args(["commit-tree", &format!("-S{}", key.for_git()), commit.tree.as_str()])
        .args(commit.parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
    for (role, person) in [("AUTHOR", &commit.author), ("COMMITTER", &commit.committer)] {
        call = call
            .env(&format!("GIT_{role}_NAME"), OsStr::from_bytes(&person.name))
            .env(&format!("GIT_{role}_EMAIL"), OsStr::from_bytes(&person.email))
            .env(&format!("GIT_{role}_DATE"), format!("@{}", person.date));
    }
    // A rescue takes `Failed` for a damaged project, and would go on without its history.
    call.oid(&commit.message[..]).map_err(|error| match error {
        Error::Failed { detail, .. } => Error::CannotSign { key: key.for_git(), detail },
        other => other,
    })
}
