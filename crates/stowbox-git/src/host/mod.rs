//! Runs the host's git, on repositories that no agent has touched.
//!
//! A command that talks to a remote gets the user's configuration, so that their SSH, credential
//! helpers, proxy and CA settings work, unless a repository chose that remote. Every other command
//! gets none, so that its result does not depend on who runs it. No command prompts or runs a hook.

mod access;
mod probe;
mod redirect;
mod transport;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::access::{AccessPolicy, Principal, Proxy};
use crate::error::LookupError;
use crate::process::{LOCAL_TIMEOUT, Output, Process, Runnable, Running};
use crate::{Credential, Error, Remote, Result};

/// The `GIT_*` variables to keep: those that say how to reach a remote. The others select a
/// repository or change git's output, and a trace could write a token to a file.
const KEPT_PREFIXES: [&str; 9] = [
    "GIT_ALLOW_PROTOCOL",
    "GIT_ASKPASS",
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    SKIP_LFS_ERRORS,
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
];

const SKIP_LFS_ERRORS: &str = "GIT_LFS_SKIP_DOWNLOAD_ERRORS";

/// The only variables that another user's process gets. `STOWBOX_CHILD_OF` lets a run find its
/// orphaned children.
const SHARED_VARIABLES: [&str; 3] = ["GIT_EXEC_PATH", "PATH", "STOWBOX_CHILD_OF"];

const FORCED_SETTINGS: [(&str, &str); 5] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("fetch.writeCommitGraph", "false"),
];

type CredentialSource = dyn Fn() -> Result<Option<Credential>, LookupError> + Send + Sync;
type OnRedirect = dyn FnOnce(HostCommand) -> Result<HostCommand> + Send;

/// The owner of an in-place run's repository, when stowbox runs as root and the owner is not root.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Owner {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Git can run as this user. If false, only root can reach the folder.
    pub(crate) has_access: bool,
}

/// The host's git, with the user's environment. Clones are cheap.
#[derive(Clone)]
pub struct HostGit {
    env: Arc<BTreeMap<String, String>>,
    credential: Arc<CredentialSource>,
    access: Option<Arc<dyn AccessPolicy>>,
    /// The remote was named by a repository, so commands get none of the user's credentials.
    is_anonymous: bool,
    project_base: Option<String>,
    stall_timeout: Duration,
    cancelled: Arc<AtomicBool>,
    owner: Option<Owner>,
    /// Where each remote's URL was found to redirect.
    redirects: Arc<Mutex<BTreeMap<String, Remote>>>,
}

impl HostGit {
    /// Makes a git whose commands get `env`, less `GIT_DIR` and similar variables. They inherit
    /// nothing from this process.
    pub fn new(env: &BTreeMap<String, String>) -> Self {
        let mut env = env.clone();
        env.retain(|name, _| {
            !name.starts_with("GIT_") || KEPT_PREFIXES.iter().any(|kept| name.starts_with(kept))
        });
        Self {
            env: Arc::new(env),
            credential: Arc::new(|| Ok(None)),
            access: None,
            is_anonymous: false,
            project_base: None,
            stall_timeout: Duration::from_secs(120),
            cancelled: Arc::default(),
            owner: None,
            redirects: Arc::default(),
        }
    }

    /// Asks `source` before each use of an HTTP remote, and sends its answer to that remote's
    /// origin alone. Where it gives `None`, the host's credential helpers are used.
    #[must_use]
    pub fn with_credential(
        self,
        source: impl Fn() -> Result<Option<Credential>, LookupError> + Send + Sync + 'static,
    ) -> Self {
        Self { credential: Arc::new(source), ..self }
    }

    /// Applies `access` to the addresses that a repository or an API caller names. With no policy,
    /// every address counts as named by the user.
    #[must_use]
    pub fn with_access_policy(self, access: impl AccessPolicy + 'static) -> Self {
        Self { access: Some(Arc::new(access)), ..self }
    }

    /// Trusts the addresses in this branch or tag like those in the default branch, for a
    /// [`Principal::ProjectCaller`].
    #[must_use]
    pub fn with_project_base(self, project_base: Option<String>) -> Self {
        Self { project_base, ..self }
    }

    pub(crate) fn with_anonymous(self, is_anonymous: bool) -> Self {
        Self { is_anonymous, ..self }
    }

    pub(crate) fn project_base(&self) -> Option<&str> {
        self.project_base.as_deref()
    }

    pub(crate) fn access(&self) -> Option<&(dyn AccessPolicy + 'static)> {
        self.access.as_deref()
    }

    /// Returns whether this git acts for an API caller.
    pub(crate) fn acts_for_api_caller(&self) -> bool {
        self.access().is_some_and(|access| access.principal() != Principal::User)
    }

    pub(crate) fn is_anonymous(&self) -> bool {
        self.is_anonymous
    }

    /// Returns whether the user accepts pointers in place of LFS content that fails to download.
    pub(crate) fn skips_lfs_errors(&self) -> bool {
        self.env.get(SKIP_LFS_ERRORS).is_some_and(|it| matches!(&**it, "1" | "true" | "yes" | "on"))
    }

    /// Gives up on a remote that stays silent for this long. The default is two minutes.
    #[must_use]
    pub fn with_stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// Returns a copy whose commands are killed once `cancelled` is set.
    pub(crate) fn cancellable(&self, cancelled: Arc<AtomicBool>) -> Self {
        Self { cancelled, ..self.clone() }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Returns the run's current credential.
    pub(crate) fn credential(&self) -> Result<Option<Credential>> {
        if self.is_anonymous { Ok(None) } else { (self.credential)().map_err(Error::Lookup) }
    }

    /// Returns a copy that works on `owner`'s repository, with none of root's credentials in its
    /// environment.
    pub(crate) fn acting_for(&self, owner: Owner) -> Self {
        let mut env = BTreeMap::clone(&self.env);
        env.retain(|name, _| SHARED_VARIABLES.contains(&name.as_str()));
        Self { env: Arc::new(env), owner: Some(owner), ..self.clone() }
    }

    /// A command on `git_dir` with the user's configuration.
    pub(crate) fn configured(&self, git_dir: &Path) -> HostCommand {
        let mut command = Command::new("git");
        command.env_clear().env("GIT_ASKPASS", "").envs(&*self.env).current_dir("/");
        command.env("GIT_DIR", git_dir).envs([
            ("LC_ALL", "C"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GCM_INTERACTIVE", "never"),
            ("SSH_ASKPASS", "false"),
            ("SSH_ASKPASS_REQUIRE", "force"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
        ]);
        match self.owner {
            Some(Owner { uid, gid, has_access: true }) => drop(command.uid(uid).gid(gid)),
            // This is how git learns that root acts for a repository's owner.
            Some(Owner { uid, .. }) => drop(command.env("SUDO_UID", uid.to_string())),
            None => {}
        }
        let settings = self.env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok());
        let call = HostCommand {
            command,
            settings: settings.unwrap_or(0),
            idle_timeout: LOCAL_TIMEOUT,
            proxy: None,
            on_redirect: None,
            cancelled: Arc::clone(&self.cancelled),
        };
        FORCED_SETTINGS.iter().fold(call, |call, (key, value)| call.config(key, value))
    }

    /// A command on `git_dir` with no configuration but the repository's.
    pub(crate) fn local(&self, git_dir: &Path) -> HostCommand {
        let plain = self.env.iter().filter(|(name, _)| !name.starts_with("GIT_CONFIG_"));
        let env = Arc::new(plain.map(|(name, value)| (name.clone(), value.clone())).collect());
        Self { env, ..self.clone() }
            .configured(git_dir)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ATTR_NOSYSTEM", "1")
            .config("core.attributesFile", "/dev/null")
    }
}

/// One command of the host's git.
pub(crate) struct HostCommand {
    command: Command,
    settings: usize,
    idle_timeout: Duration,
    /// The command's proxy, which must outlive the command.
    proxy: Option<Box<dyn Proxy>>,
    /// Prepares the command to run again, if it has failed on a redirect.
    on_redirect: Option<Box<OnRedirect>>,
    cancelled: Arc<AtomicBool>,
}

impl HostCommand {
    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Starts in `folder` and finds the repository from there, as the user's own git would.
    pub(crate) fn in_checkout(mut self, folder: &Path) -> Self {
        self.command.env_remove("GIT_DIR").current_dir(folder);
        self
    }

    pub(crate) fn config(mut self, key: &str, value: &str) -> Self {
        let index = self.settings;
        self.settings += 1;
        self.env(&format!("GIT_CONFIG_KEY_{index}"), key)
            .env(&format!("GIT_CONFIG_VALUE_{index}"), value)
            .env("GIT_CONFIG_COUNT", (index + 1).to_string())
    }

    /// Runs a command from [`HostGit::transport`], whatever its exit code.
    pub(crate) fn run_remote(mut self, remote: &Remote) -> Result<Output> {
        let output = self.spawn(io::empty()).and_then(Running::finish);
        let output = output.map_err(|error| match error {
            Error::Interrupted { source, .. } => {
                Error::Unreachable { remote: remote.to_string(), detail: source.to_string() }
            }
            other => other,
        })?;
        if output.code == 0 {
            return Ok(output);
        }
        if let Some(remote) = self.proxy.as_ref().and_then(|proxy| proxy.refused()) {
            return Err(Error::PrivateAddress { remote });
        }
        match self.on_redirect.take().filter(|_| output.stderr.contains("returned error: 30")) {
            Some(on_redirect) => on_redirect(self)?.run_remote(remote),
            None => Ok(output),
        }
    }

    fn spawn<'a>(&mut self, input: impl Read + 'a) -> Result<Running<'a>> {
        let verb = self.command.get_args().next().unwrap_or_default();
        let step = format!("git {}", verb.display());
        let process = Process::spawn(&mut self.command)
            .map_err(|source| Error::Spawn { program: "git".to_owned(), source })?;
        Running::new(step, process, input, self.idle_timeout, Arc::clone(&self.cancelled))
    }
}

impl Runnable for HostCommand {
    fn start<'a>(mut self, input: impl Read + 'a) -> Result<Running<'a>> {
        self.spawn(input)
    }
}

/// Classifies a failed remote command by its stderr. An unknown failure counts as temporary.
pub(crate) fn transport_error(remote: &Remote, output: &Output) -> Error {
    const DENIED: [&str; 15] = [
        "authentication failed",
        "could not read username",
        "could not read password",
        "permission denied",
        "permission to ",
        "host key verification failed",
        "dubious ownership",
        "not allowed",
        "not authorized to",
        "access denied",
        "write access",
        "marked as read only",
        " archived",
        "returned error: 401",
        "returned error: 403",
    ];
    const MISSING: [&str; 4] = [
        "' not found",
        "repository not found",
        "does not appear to be a git repository",
        "returned error: 404",
    ];
    let said = output.stderr.to_lowercase();
    let (remote, detail) = (remote.to_string(), output.detail());
    if DENIED.iter().any(|words| said.contains(words)) {
        Error::Denied { remote, detail }
    } else if MISSING.iter().any(|words| said.contains(words)) {
        Error::NoRepository { remote, detail }
    } else {
        Error::Unreachable { remote, detail }
    }
}
