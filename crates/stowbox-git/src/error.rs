//! The one error type of everything but the forges.

use std::io;
use std::path::{Path, PathBuf};

/// The words with which Gitea, GitHub and GitLab refuse an unsigned commit.
const WANTS_SIGNATURE: [&str; 3] = ["unverified commit", "verified signatures", "must be signed"];

/// The token store failed, so it is unknown whether a token exists.
#[derive(Debug, thiserror::Error)]
#[error("cannot look up the token: {cause}")]
pub struct LookupError {
    /// What failed.
    pub cause: String,
    /// Whether trying again later can help.
    pub is_temporary: bool,
}

/// The result of a git operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a git operation failed. No variant holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the variants")]
pub enum Error {
    #[error("{shown:?} is not a repository's URL or path: {reason}")]
    InvalidRemote { shown: String, reason: &'static str },
    #[error("{name:?} is not a valid branch name: {reason}")]
    InvalidBranch { name: String, reason: &'static str },
    #[error("{value:?} cannot be a git name or email: {reason}")]
    InvalidIdentity { value: String, reason: &'static str },
    #[error("{path:?} is not a path inside the repository")]
    InvalidPath { path: String },
    #[error("{path:?} is a pattern, and only files and folders can be named")]
    Pattern { path: String },
    #[error("cannot sign commits with {key}: {detail}")]
    CannotSign { key: String, detail: String },
    #[error("the git credential holds a line break or a NUL")]
    InvalidCredential,
    #[error(transparent)]
    Lookup(LookupError),
    #[error("cannot reach {remote}: {detail}")]
    Unreachable { remote: String, detail: String },
    #[error("{remote} is at a private address")]
    PrivateAddress { remote: String },
    #[error("{remote} denied access: {detail}")]
    Denied { remote: String, detail: String },
    #[error("there is no repository at {remote}: {detail}")]
    NoRepository { remote: String, detail: String },
    #[error("{remote} is empty: it has no commits")]
    EmptyRemote { remote: String },
    #[error("{remote} has no default branch")]
    NoDefaultBranch { remote: String },
    #[error("{remote} has no branch, tag or commit {base:?}")]
    UnknownBase { remote: String, base: String },
    #[error("branch {branch} cannot exist beside the remote's branch {other}")]
    BranchClash { branch: String, other: String },
    #[error("{remote} refused the push to {branch}: {detail}")]
    Rejected { remote: String, branch: String, detail: String },
    #[error("{remote} does not hold what was pushed to {branch}")]
    Unconfirmed { remote: String, branch: String },
    #[error("the Git LFS server of {remote} failed: {detail}")]
    Lfs { remote: String, detail: String },
    #[error("git-lfs is not installed")]
    NoGitLfs,
    #[error("the workspace's project shares no history with {remote}")]
    UnrelatedProject { remote: String },
    #[error("cannot switch the workspace to branch {branch}: {detail}")]
    CannotSwitch { branch: String, detail: String },
    #[error("{remote} no longer has {what}")]
    Missing { remote: String, what: String },
    #[error("this checkout has no remote for {remote}")]
    NotAClone { remote: String },
    #[error("cannot check out {branch}: {reason}")]
    CannotCheckOut { branch: String, reason: String, hint: String },
    #[error("cannot keep {} out of the sandbox's reach: {reason}", path.display())]
    Unprotectable { path: PathBuf, reason: &'static str },
    #[error("cannot start {program}")]
    Spawn { program: String, source: io::Error },
    #[error("{step} failed: {detail}")]
    Failed { step: String, detail: String },
    #[error("{step} was interrupted")]
    Interrupted { step: String, source: io::Error },
    #[error("cannot use {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is damaged", path.display())]
    Damaged { path: PathBuf, source: serde_json::Error },
    #[error("{} has format {version}, from a newer stowbox", path.display())]
    NewerFormat { path: PathBuf, version: u32 },
}

impl Error {
    /// Returns the next step for the user, if there is one.
    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::InvalidRemote { .. } => {
                "Give an https:// or ssh:// URL, git@HOST:PATH, or a local repository's folder."
            }
            Self::InvalidPath { .. } | Self::Pattern { .. } => {
                "Give a path from the repository's root, such as docs/."
            }
            Self::Unreachable { .. } => "Check the address and the network, then try again.",
            Self::Denied { .. } | Self::NoRepository { .. } => {
                "Check the address, and that your token, SSH key or git credential helper gives \
                 access to it. A self-hosted forge gets its token only once you name it, as with \
                 --forge, and GitHub Enterprise Server's is GH_ENTERPRISE_TOKEN."
            }
            Self::PrivateAddress { .. } => {
                "`server.allow_private` lists the private hosts that callers may name."
            }
            Self::CannotSign { .. } => {
                "`git.signing_key` takes an SSH key's path or a GPG key's id. Unlock a key that has \
                 a passphrase first, with ssh-add or gpg-agent."
            }
            Self::EmptyRemote { .. } => "Push a first commit to it, then run again.",
            Self::NoDefaultBranch { .. } | Self::UnknownBase { .. } => {
                "Name one of its branches with --base."
            }
            Self::BranchClash { .. } => "Choose another name with --branch.",
            Self::Rejected { detail, .. }
                if WANTS_SIGNATURE.iter().any(|it| detail.contains(it)) =>
            {
                "Set `git.signing_key` to a key that the forge knows. Then `stowbox run --continue \
                 ID -- true` signs and pushes the work, which `stowbox deliver` would not sign."
            }
            Self::Rejected { .. } => "Change the remote's rule, then run `stowbox deliver`.",
            Self::Lfs { .. } => "Check the repository's LFS settings, then run `stowbox deliver`.",
            Self::NoGitLfs => "Install git-lfs, then run `stowbox deliver`.",
            Self::UnrelatedProject { .. } => "Use another workspace for this repository.",
            Self::CannotSwitch { .. } => "Commit or remove those files, or use another workspace.",
            Self::NotAClone { .. } => "Run this in a clone of it, or add it with `git remote add`.",
            Self::CannotCheckOut { hint, .. } => hint,
            Self::Unprotectable { .. } => "Use --repo, which works on a copy.",
            Self::Spawn { source, .. } if source.kind() == io::ErrorKind::NotFound => {
                "Install git 2.34 or later."
            }
            Self::NewerFormat { .. } => "Upgrade stowbox.",
            _ => return None,
        };
        Some(hint.to_owned())
    }

    /// Returns whether trying again later, with nothing changed, could succeed.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Unconfirmed { .. }
                | Self::Interrupted { .. }
                | Self::Io { .. }
                | Self::Lookup(LookupError { is_temporary: true, .. })
        )
    }

    /// Returns the message and its cause, for output that shows no error chain.
    pub(crate) fn explain(&self) -> String {
        match std::error::Error::source(self) {
            Some(cause) => format!("{self}: {cause}"),
            None => self.to_string(),
        }
    }

    /// Makes the error for output that git would not have written.
    pub(crate) fn bad_output(step: &str) -> Self {
        Self::Failed { step: step.to_owned(), detail: "its output is malformed".to_owned() }
    }
}

/// Names the path of a failed file operation.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source })
    }
}
