//! Questions about a remote that change nothing there: may we push, and which host is it?

use std::io;
use std::path::Path;
use std::time::Duration;

use url::Host;

use super::transport::NO_REPOSITORY;
use super::{HostGit, transport_error};
use crate::names::Format;
use crate::process::Runnable;
use crate::{Remote, Result, gitdir};

/// An answer that takes longer is not worth a run's time.
const TIMEOUT: Duration = Duration::from_secs(15);
/// `ssh -G` makes no connection, but a wrapper may not know the option.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(3);

impl HostGit {
    /// Starts a push with nothing in it, which a server refuses if the credential may not push.
    /// `scratch` is a folder to make and remove.
    pub fn probe_push(&self, remote: &Remote, scratch: &Path) -> Result<()> {
        gitdir::create(scratch, Format::Sha1, "main", "\tbare = true\n")?;
        let output = self.transport(scratch, remote).and_then(|mut call| {
            call.idle_timeout = TIMEOUT;
            call.config("push.pushOption", "")
                .args(["push", "--dry-run", "--no-verify", "--no-signed"])
                .args(["--recurse-submodules=no", "--", remote.as_str()])
                // The repository is empty, so this matches no ref.
                .arg("refs/heads/*:refs/heads/*")
                .run_remote(remote)
        });
        gitdir::remove_tree(scratch)?;
        let output = output?;
        // Git says these only once the server has let it in.
        let was_let_in =
            ["No refs in common", "hash algorithm"].map(|it| output.stderr.contains(it));
        match output.code == 0 || was_let_in.contains(&true) {
            true => Ok(()),
            false => Err(transport_error(remote, &output)),
        }
    }

    /// Returns whether the user's settings send a push to `remote` to another address.
    pub fn rewrites_pushes(&self, remote: &Remote) -> bool {
        let ask = self.configured(Path::new(NO_REPOSITORY));
        let rules = ask.args(["config", "--get-regexp", r"^url\..*\.(push)?insteadof$"]).run();
        let rules = String::from_utf8_lossy(&rules.unwrap_or_default()).into_owned();
        let mut starts = rules.lines().filter_map(|rule| Some(rule.split_once(' ')?.1));
        starts.any(|start| remote.as_str().starts_with(start))
    }

    /// Returns the `HostName` that the user's SSH configuration gives for an SSH remote's host.
    pub fn ssh_host_name(&self, remote: &Remote) -> Option<String> {
        let is_name = matches!(remote.web_url()?.host()?, Host::Domain(_));
        let ssh = remote.ssh_target().filter(|_| is_name)?;
        // As an alias, the command runs just as git would run it.
        let mut ask = (self.configured(Path::new(NO_REPOSITORY)))
            .config("alias.ssh-settings", &format!("!{} -G", self.ssh_command().ok()?))
            .arg("ssh-settings")
            .args(ssh.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]))
            .arg(&ssh.login);
        ask.idle_timeout = SETTINGS_TIMEOUT;
        let settings = String::from_utf8(ask.output(io::empty()).ok()?.stdout).ok()?;
        settings.lines().find_map(|line| line.strip_prefix("hostname ")).map(str::to_owned)
    }
}
