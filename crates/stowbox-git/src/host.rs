//! Runs the host's git, on repositories that no agent has touched.
//!
//! A command that talks to a remote gets the user's configuration, so that their SSH, credential
//! helpers, proxy and CA settings work. Every other command gets none, so that its result does not
//! depend on who runs it. No command prompts or runs a hook.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use crate::in_place::Owner;
use crate::process::{Job, LOCAL_PATIENCE, Output, Process, Running};
use crate::{Credential, Error, Remote, Result};

/// The `GIT_*` variables that say how to reach a remote. The others pick a repository or change
/// git's output, and a trace could write a token to a file.
const KEPT_PREFIXES: [&str; 8] = [
    "GIT_ALLOW_PROTOCOL",
    "GIT_ASKPASS",
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_HTTP_",
    "GIT_PROXY_",
    "GIT_SSH",
    "GIT_SSL_",
];

/// All that another user's process gets. The mark lets a run find the children that outlive it.
const SHARED_VARIABLES: [&str; 3] = ["GIT_EXEC_PATH", "PATH", "STOWBOX_CHILD_OF"];

const ALWAYS: [(&str, &str); 5] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("fetch.writeCommitGraph", "false"),
];

/// Answers from its environment, which only the same user can read, unlike its arguments.
const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$STOWBOX_GIT_USERNAME" "$STOWBOX_GIT_PASSWORD"; }; f"#;

type CredentialSource = dyn Fn() -> Option<Credential> + Send + Sync;
type RemoteCheck = dyn Fn(&Remote) -> bool + Send + Sync;

#[derive(Clone)]
struct Bounds {
    may_reach: Arc<RemoteCheck>,
    trusts_lfs: Arc<RemoteCheck>,
}

/// The host's git, with the user's environment. Clones are cheap.
#[derive(Clone)]
pub struct HostGit {
    env: Arc<BTreeMap<String, String>>,
    credential: Arc<CredentialSource>,
    bounds: Option<Bounds>,
    stall_timeout: Duration,
    cancelled: Arc<AtomicBool>,
    owner: Option<Owner>,
}

impl HostGit {
    /// Every child gets `env`, less `GIT_DIR` and its kin, and nothing of this process's own.
    pub fn new(env: &BTreeMap<String, String>) -> Self {
        let mut env = env.clone();
        env.retain(|name, _| {
            !name.starts_with("GIT_") || KEPT_PREFIXES.iter().any(|kept| name.starts_with(kept))
        });
        Self {
            env: Arc::new(env),
            credential: Arc::new(|| None),
            bounds: None,
            stall_timeout: Duration::from_secs(120),
            cancelled: Arc::default(),
            owner: None,
        }
    }

    /// Asks `source` before each use of an HTTP remote, and sends its answer to that remote's
    /// origin alone. Where it gives `None`, the host's credential helpers are used.
    #[must_use]
    pub fn with_credential(
        self,
        source: impl Fn() -> Option<Credential> + Send + Sync + 'static,
    ) -> Self {
        Self { credential: Arc::new(source), ..self }
    }

    /// Talks only to the remotes that `may_reach` accepts, and follows no redirect from them.
    ///
    /// Git-lfs connects wherever its server sends it, so that must also pass `trusts_lfs`.
    #[must_use]
    pub fn confined(
        self,
        may_reach: impl Fn(&Remote) -> bool + Send + Sync + 'static,
        trusts_lfs: impl Fn(&Remote) -> bool + Send + Sync + 'static,
    ) -> Self {
        let bounds = Bounds { may_reach: Arc::new(may_reach), trusts_lfs: Arc::new(trusts_lfs) };
        Self { bounds: Some(bounds), ..self }
    }

    pub(crate) fn is_confined(&self) -> bool {
        self.bounds.is_some()
    }

    pub(crate) fn may_use_lfs(&self, server: &Remote) -> bool {
        self.bounds.as_ref().is_none_or(|Bounds { may_reach, trusts_lfs }| {
            (server.is_local() || trusts_lfs(server)) && may_reach(server)
        })
    }

    /// Gives up on a remote that stays silent for this long. The default is two minutes.
    #[must_use]
    pub fn with_stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// Asks the host's credential helpers for the password that they keep for `remote`'s site.
    pub fn stored_token(&self, remote: &Remote) -> Option<SecretString> {
        let site = remote.web_url()?;
        let url = if remote.http_origin().is_some() { remote.as_str() } else { site.as_str() };
        let mut call = self.configured(Path::new("/dev/null")).env("GIT_ASKPASS", "");
        call.patience = self.stall_timeout.min(Duration::from_secs(15));
        let answer = call.args(["credential", "fill"]).feed(format!("url={url}\n\n").as_bytes());
        let answer = String::from_utf8(answer.ok()?).ok()?;
        let password = answer.lines().find_map(|line| line.strip_prefix("password="))?;
        (!password.is_empty()).then(|| password.into())
    }

    /// Returns a copy whose commands are killed once `cancelled` is set.
    pub(crate) fn cancellable(&self, cancelled: Arc<AtomicBool>) -> Self {
        Self { cancelled, ..self.clone() }
    }

    pub(crate) fn has_credential(&self) -> bool {
        (self.credential)().is_some()
    }

    /// Returns a copy that works on `owner`'s repository, and shows that user none of root's keys.
    pub(crate) fn acting_for(&self, owner: Owner) -> Self {
        let mut env = BTreeMap::clone(&self.env);
        env.retain(|name, _| SHARED_VARIABLES.contains(&name.as_str()));
        Self { env: Arc::new(env), owner: Some(owner), ..self.clone() }
    }

    /// A command on `git_dir` with the user's configuration.
    pub(crate) fn configured(&self, git_dir: &Path) -> Call {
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
        let call = Call {
            command,
            settings: settings.unwrap_or(0),
            patience: LOCAL_PATIENCE,
            cancelled: Arc::clone(&self.cancelled),
        };
        ALWAYS.iter().fold(call, |call, (key, value)| call.config(key, value))
    }

    /// A command on `git_dir` with no configuration but the repository's.
    pub(crate) fn local(&self, git_dir: &Path) -> Call {
        let plain = self.env.iter().filter(|(name, _)| !name.starts_with("GIT_CONFIG_"));
        let env = Arc::new(plain.map(|(name, value)| (name.clone(), value.clone())).collect());
        Self { env, ..self.clone() }
            .configured(git_dir)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ATTR_NOSYSTEM", "1")
            .config("core.attributesFile", "/dev/null")
    }

    /// A command on `git_dir` that talks to `remote`, with the credential of this moment.
    pub(crate) fn transport(&self, git_dir: &Path, remote: &Remote) -> Result<Call> {
        let mut call = self.configured(git_dir);
        call.patience = self.stall_timeout;
        if let Some(Bounds { may_reach, .. }) = &self.bounds {
            if !may_reach(remote) {
                return Err(Error::OutOfBounds { remote: remote.to_string() });
            }
            call = call.config("http.followRedirects", "false");
        }
        let Some(origin) = remote.http_origin() else { return Ok(call) };
        let Some(credential) = (self.credential)() else { return Ok(call) };
        let username = credential.username.expose_secret();
        let password = credential.password.expose_secret().trim_end_matches(['\r', '\n']);
        if [username, password].iter().any(|value| value.contains(['\r', '\n', '\0'])) {
            return Err(Error::InvalidCredential);
        }
        let helper = format!("credential.{origin}.helper");
        // An empty value drops the user's helpers, which would otherwise store the token.
        let call = match password {
            "" => call.config(&format!("credential.{origin}.username"), username),
            _ => call.config(&helper, ""),
        };
        Ok(call
            .config(&helper, CREDENTIAL_HELPER)
            .env("STOWBOX_GIT_USERNAME", username)
            .env("STOWBOX_GIT_PASSWORD", password))
    }
}

/// One command of the host's git.
pub(crate) struct Call {
    command: Command,
    settings: usize,
    patience: Duration,
    cancelled: Arc<AtomicBool>,
}

impl Call {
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

    pub(crate) fn config(mut self, key: &str, value: &str) -> Self {
        let index = self.settings;
        self.settings += 1;
        self.env(&format!("GIT_CONFIG_KEY_{index}"), key)
            .env(&format!("GIT_CONFIG_VALUE_{index}"), value)
            .env("GIT_CONFIG_COUNT", (index + 1).to_string())
    }

    /// Runs a command from [`HostGit::transport`], whatever its exit code.
    pub(crate) fn exchange(self, remote: &Remote) -> Result<Output> {
        self.attempt(io::empty()).map_err(|error| match error {
            Error::Interrupted { source, .. } => {
                Error::Unreachable { remote: remote.to_string(), detail: source.to_string() }
            }
            other => other,
        })
    }
}

impl Job for Call {
    fn start<'a>(mut self, input: impl Read + 'a) -> Result<Running<'a>> {
        let verb = self.command.get_args().next().unwrap_or_default();
        let step = format!("git {}", verb.display());
        let process = Process::spawn(&mut self.command)
            .map_err(|source| Error::Spawn { program: "git".to_owned(), source })?;
        Running::new(step, process, input, self.patience, self.cancelled)
    }
}

/// Sorts a failed exchange by git's words. What is not known to be permanent is worth a retry.
pub(crate) fn transport_error(remote: &Remote, output: &Output) -> Error {
    const DENIED: [&str; 10] = [
        "authentication failed",
        "could not read username",
        "could not read password",
        "permission denied",
        "permission to ",
        "host key verification failed",
        "dubious ownership",
        "not allowed",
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
