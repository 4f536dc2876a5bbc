//! Builds the commands that talk to a remote: their credential, and the addresses they may reach.
//!
//! Invariant: git connects to the address that was checked. HTTP goes through a proxy that checks
//! each connection, redirects too. SSH and `git://` are pinned to the checked address.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::access::AccessPolicy;
use super::{HostCommand, HostGit};
use crate::forge::ForgeKind;
use crate::process::Runnable;
use crate::text::records;
use crate::{Credential, Error, Remote, Result};

/// A credential helper that reads its environment, which other users cannot see, unlike its
/// arguments.
const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$STOWBOX_GIT_USERNAME" "$STOWBOX_GIT_PASSWORD"; }; f"#;

/// The only variables that an anonymous command gets: those needed to run and to verify TLS.
const ANONYMOUS_VARIABLES: [&str; 10] = [
    "CURL_CA_BUNDLE",
    "GIT_EXEC_PATH",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GIT_SSL_NO_VERIFY",
    "LD_LIBRARY_PATH",
    "PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "STOWBOX_CHILD_OF",
];
/// The only user settings that an anonymous command gets.
const ANONYMOUS_SETTINGS: [&str; 4] =
    ["http.sslbackend", "http.sslcainfo", "http.sslcapath", "http.sslverify"];

pub(super) const NO_REPOSITORY: &str = "/dev/null";

impl HostGit {
    /// Returns a command on `git_dir` that talks to `remote`, with the current credential.
    pub(crate) fn transport(&self, git_dir: &Path, remote: &Remote) -> Result<HostCommand> {
        let mut call = match self.access().filter(|_| !remote.is_local()) {
            Some(access) if self.is_anonymous => self.anonymous_command(git_dir, remote, access)?,
            Some(access) if self.acts_for_api_caller() => {
                self.api_caller_command(git_dir, remote, access)?
            }
            _ => self.configured(git_dir),
        };
        call.idle_timeout = self.stall_timeout;
        let Some(origin) = remote.http_origin() else { return Ok(call) };
        if self.access().is_some() && !self.is_anonymous {
            call = self.follow_within_origin(call, remote);
        }
        let Some(credential) = self.credential()? else { return Ok(call) };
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

    /// Asks the host's credential helpers for the password that they keep for `remote`'s site,
    /// for `user` if one is named.
    pub fn stored_token(&self, remote: &Remote, user: Option<&str>) -> Option<SecretString> {
        self.stored_login(remote, user).map(|login| login.password)
    }

    pub(crate) fn stored_login(&self, remote: &Remote, user: Option<&str>) -> Option<Credential> {
        let site = remote.web_url().filter(|_| !self.is_anonymous)?;
        let url = if remote.http_origin().is_some() { remote.as_str() } else { site.as_str() };
        let mut call = self.configured(Path::new(NO_REPOSITORY)).env("GIT_ASKPASS", "");
        if let Some(user) = user {
            call = call.config("credential.username", user);
        }
        call.idle_timeout = self.stall_timeout.min(Duration::from_secs(15));
        let answer =
            call.args(["credential", "fill"]).run_with(format!("url={url}\n\n").as_bytes());
        let answer = String::from_utf8(answer.ok()?).ok()?;
        let field = |name: &str| answer.lines().find_map(|line| line.strip_prefix(name));
        let password = field("password=").filter(|password| !password.is_empty())?;
        Some(Credential { username: field("username=")?.into(), password: password.into() })
    }

    /// Returns the shell command that git would run as `ssh`.
    pub(crate) fn ssh_command(&self) -> Result<String> {
        let variable = |name: &str| self.env.get(name).filter(|value| !value.is_empty());
        if let Some(command) = variable("GIT_SSH_COMMAND") {
            return Ok(command.clone());
        }
        let program = if variable("GIT_SSH").is_some() { r#""$GIT_SSH""# } else { "ssh" };
        Ok(self.setting("core.sshCommand")?.unwrap_or_else(|| program.into()))
    }

    /// Returns one of the user's settings.
    pub(crate) fn setting(&self, key: &str) -> Result<Option<String>> {
        let ask = self.configured(Path::new(NO_REPOSITORY)).args(["config", "--get", key]);
        let value = String::from_utf8_lossy(&ask.output(io::empty())?.stdout).trim().to_owned();
        Ok(Some(value).filter(|value| !value.is_empty()))
    }

    /// A command with no credential of any kind: no helper, header, certificate, `.netrc` or SSH.
    fn anonymous_command(
        &self,
        git_dir: &Path,
        remote: &Remote,
        access: &(dyn AccessPolicy + 'static),
    ) -> Result<HostCommand> {
        let mut env = BTreeMap::clone(&self.env);
        env.retain(|name, _| ANONYMOUS_VARIABLES.contains(&name.as_str()));
        let call = (Self { env: Arc::new(env), ..self.clone() }.local(git_dir))
            // With no HOME, curl would look for `.netrc` in the account's home directory.
            .env("HOME", "/dev/null")
            .env("GIT_ALLOW_PROTOCOL", "https:http:git")
            // Curl finds Kerberos tickets even with no variable set.
            .config("http.emptyAuth", "false");
        if remote.http_origin().is_none() {
            return self.pin(call, remote, access);
        }
        let settings = self.http_settings(remote)?;
        let kept = settings.iter().filter(|(key, _)| ANONYMOUS_SETTINGS.contains(&key.as_str()));
        let call = kept.fold(call, |call, (key, value)| call.config(key, value));
        through_proxy(call, remote, access, &settings)
    }

    /// Returns a command for an API caller. Git follows no redirect for it, which could leak the
    /// server's credentials.
    fn api_caller_command(
        &self,
        git_dir: &Path,
        remote: &Remote,
        access: &(dyn AccessPolicy + 'static),
    ) -> Result<HostCommand> {
        let call = self.configured(git_dir).config("http.followRedirects", "false");
        // A caller cannot choose a public forge's address, and the server may reach it by a private
        // route.
        if access.allows_private_address(remote)
            || remote.host().and_then(|it| ForgeKind::detect(&it)).is_some()
        {
            Ok(call)
        } else if remote.http_origin().is_some() {
            through_proxy(call, remote, access, &self.http_settings(remote)?)
        } else {
            self.pin(call, remote, access)
        }
    }

    /// Pins an SSH or `git://` command to the address that was checked.
    fn pin(
        &self,
        call: HostCommand,
        remote: &Remote,
        access: &(dyn AccessPolicy + 'static),
    ) -> Result<HostCommand> {
        let Some(address) = access.address_for(remote)? else { return Ok(call) };
        let Some(ssh) = remote.ssh_target() else { return Ok(pin_daemon(call, remote, address)) };
        // The alias keeps the `known_hosts` lookup on the host's name.
        let host = remote.host().unwrap_or_default();
        let alias = ssh.port.filter(|port| *port != 22).map(|port| format!("[{host}]:{port}"));
        let options = format!(r#"-o HostName={address} -o HostKeyAlias="$STOWBOX_SSH_HOST""#);
        Ok(call
            .env("GIT_SSH_COMMAND", format!("{} {options}", self.ssh_command()?))
            .env("STOWBOX_SSH_HOST", alias.unwrap_or(host)))
    }

    /// Returns the user's `http.*` settings that apply to `remote`, with keys in lower case.
    fn http_settings(&self, remote: &Remote) -> Result<BTreeMap<String, String>> {
        let ask = self.configured(Path::new(NO_REPOSITORY));
        let ask =
            ask.args(["config", "-z", "--type=path", "--get-urlmatch", "http", remote.as_str()]);
        let answer = ask.output(io::empty())?.stdout;
        let settings = records(&answer).filter_map(|it| str::from_utf8(it).ok()?.split_once('\n'));
        Ok(settings.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }
}

fn through_proxy(
    mut call: HostCommand,
    remote: &Remote,
    access: &dyn AccessPolicy,
    settings: &BTreeMap<String, String>,
) -> Result<HostCommand> {
    let proxy = access.start_proxy(remote, settings.get("http.proxy").map(String::as_str));
    let proxy = proxy.map_err(|source| Error::Interrupted { step: "the proxy".into(), source })?;
    let url = proxy.url();
    call.proxy = Some(proxy);
    call.command.env_remove("NO_PROXY").env_remove("no_proxy");
    // The setting for the longest URL wins.
    Ok(call.config("http.proxy", &url).config(&format!("http.{remote}.proxy"), &url))
}

fn pin_daemon(call: HostCommand, remote: &Remote, address: IpAddr) -> HostCommand {
    let url = remote.url();
    let port = url.as_ref().and_then(url::Url::port).unwrap_or(9418);
    let (authority, path) =
        url.as_ref().map(|url| (url.authority(), url.path())).unwrap_or_default();
    let pinned = format!("url.git://{}{path}.insteadOf", SocketAddr::new(address, port));
    call.config(&pinned, remote.as_str()).env("GIT_OVERRIDE_VIRTUAL_HOST", authority)
}
