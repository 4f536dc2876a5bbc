//! Root inside: the `sudo` command, root's variables, and the folder that it may write on `host`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use stowbox_model::error::Error;
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_model::request::User;
use stowbox_sandbox::{GeneratedFile, Launcher, Sandbox, Spec, SubordinateIds};

use super::program::{PROGRAM, forwarder, script};
use crate::keeper::inside::sudo::{RootSetup, SUDO_ARGUMENT};
use crate::keeper::sandbox_kind::SandboxCapabilities;
use crate::run::handle::Run;

const PRIVATE_PREFIX: &str = "/usr/local";
pub(crate) const APT_SETTINGS: &str = "/etc/stowbox/apt.conf";
const APT_NEEDS_AN_IMAGE: &str = "#!/bin/sh
echo \"error: ${0##*/} needs an image: on \\`host\\`, the system's packages are the host's, and read-only\" >&2
echo 'hint: Start the sandbox with `--image debian`, or install into /usr/local with sudo.' >&2
exit 100
";

/// Root's setup. Its slow part is deferred until the first command runs as root.
pub(crate) struct Superuser {
    is_on_host: bool,
    can_mount: bool,
    max_bytes: Option<u64>,
    setup: OnceLock<RootSetup>,
}

impl Superuser {
    pub(crate) fn configure(run: &Run, guest: &SandboxCapabilities, spec: &mut Spec) -> Self {
        let request = &run.request;
        let is_on_host = !request.sandbox.has_image();
        spec.files.push(forwarder("/opt/stowbox/bin/sudo", &format!("{PROGRAM} {SUDO_ARGUMENT}")));
        if is_on_host {
            let paths = ["/opt/stowbox/bin/apt", "/opt/stowbox/bin/apt-get"];
            spec.files.extend(paths.map(|path| script(path, APT_NEEDS_AN_IMAGE)));
        } else {
            spec.files.push(apt_settings());
        }
        let max_bytes = request.sandbox.limits.memory.map(|size| size.0);
        Self { is_on_host, can_mount: guest.can_mount, max_bytes, setup: OnceLock::new() }
    }

    /// Makes the sandbox ready for root's commands.
    pub(crate) fn prepare(&self, sandbox: &Sandbox) -> &RootSetup {
        self.setup.get_or_init(|| {
            let unseal = || {
                let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
                sandbox.make_writable(launcher, PRIVATE_PREFIX.into(), self.max_bytes)
            };
            let failure = (self.is_on_host && self.can_mount).then(unseal).and_then(Result::err);
            let (name, value) = match self.is_on_host {
                true => ("npm_config_prefix", PRIVATE_PREFIX),
                false => ("APT_CONFIG", APT_SETTINGS),
            };
            RootSetup {
                defaults: BTreeMap::from([(name.into(), value.into())]),
                warning: failure.map(|error| Error::from(error).message),
            }
        })
    }

    /// Returns what went wrong in `prepare`, if anything did.
    pub(crate) fn warning(&self) -> Option<String> {
        self.setup.get()?.warning.clone()
    }
}

/// Maps the host's subordinate ids, if it has any, into an image that is run as root.
///
/// The finisher must `chown` their files back, so a sandbox with a host folder gets none.
pub(crate) fn map_subordinate_ids(run: &Run, spec: &mut Spec) {
    let sandbox = &run.request.sandbox;
    let has_host_folder =
        sandbox.dir.is_some() || sandbox.home.is_some() || !sandbox.mounts.is_empty();
    if sandbox.user == User::Root && sandbox.has_image() && !has_host_folder {
        spec.subordinate_ids = SubordinateIds::find();
        let writable = spec.binds.iter().filter(|bind| bind.is_writable());
        let folders = writable.map(|bind| bind.source.clone()).collect();
        // The commit that marks the run as running saves this.
        run.amend(|entry| entry.progress.subordinate_ids = spec.subordinate_ids.zip(Some(folders)));
    }
}

/// apt checks that it has really become the user with which it downloads.
pub(crate) fn apt_settings() -> GeneratedFile {
    GeneratedFile::new(APT_SETTINGS, "APT::Sandbox::User \"root\";\n")
}
