//! Root inside: the `sudo` command, root's variables, and the folder that it may write on `host`.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use stowbox_sandbox::{GeneratedFile, Launcher, Sandbox, Spec, SubordinateIds};

use super::Keeper;
use super::inside::{PROGRAM, SUDO_ARGUMENT};
use super::inside::{RootSetup, forwarder};
use crate::model::process_kind::GUEST_ARGUMENT;
use crate::model::request::User;
use crate::run::handle::Run;

const PRIVATE_PREFIX: &str = "/usr/local";
pub(crate) const APT_SETTINGS: &str = "/etc/stowbox/apt.conf";
const APT_NEEDS_AN_IMAGE: &str = "#!/bin/sh
echo \"error: ${0##*/} needs an image: on \\`host\\`, the system's packages are the host's, and read-only\" >&2
echo 'hint: Start the sandbox with `--image debian`, or install into /usr/local with sudo.' >&2
exit 100
";

/// Whatever costs time is put off until root is first asked for.
pub(super) struct Superuser {
    is_on_host: bool,
    can_mount: bool,
    most_bytes: Option<u64>,
    setup: OnceLock<RootSetup>,
}

impl Superuser {
    pub(super) fn furnish(keeper: &Keeper, spec: &mut Spec) -> Self {
        let request = &keeper.run.request;
        let is_on_host = !request.sandbox.has_image();
        let script = |name: &str, text: &str| GeneratedFile {
            executable: true,
            ..GeneratedFile::new(format!("/opt/stowbox/bin/{name}"), text)
        };
        spec.files.push(forwarder("/opt/stowbox/bin/sudo", &format!("{PROGRAM} {SUDO_ARGUMENT}")));
        if is_on_host {
            spec.files.extend(["apt", "apt-get"].map(|name| script(name, APT_NEEDS_AN_IMAGE)));
        } else {
            spec.files.push(apt_settings());
        }
        let most_bytes = request.sandbox.limits.memory.map(|size| size.0);
        Self {
            is_on_host,
            can_mount: keeper.guest.capabilities().can_mount,
            most_bytes,
            setup: OnceLock::new(),
        }
    }

    /// Makes the sandbox ready for root's commands.
    pub(super) fn prepare(&self, sandbox: &Sandbox) -> &RootSetup {
        self.setup.get_or_init(|| {
            let unseal = || {
                let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
                sandbox.make_writable(launcher, PRIVATE_PREFIX.into(), self.most_bytes)
            };
            let failure = (self.is_on_host && self.can_mount).then(unseal).and_then(Result::err);
            let (name, value) = match self.is_on_host {
                true => ("npm_config_prefix", PRIVATE_PREFIX),
                false => ("APT_CONFIG", APT_SETTINGS),
            };
            RootSetup {
                defaults: BTreeMap::from([(name.into(), value.into())]),
                warning: failure.map(|error| crate::model::error::Error::from(error).message),
            }
        })
    }

    /// Returns what went wrong in `prepare`, if anything did.
    pub(super) fn warning(&self) -> Option<String> {
        self.setup.get()?.warning.clone()
    }
}

/// Gives real further users to an image that is run as root, where the host has ids for them.
///
/// The finisher must take their files back, so a sandbox with any of the user's own folders gets none.
pub(super) fn lend_ids(run: &Run, spec: &mut Spec) {
    let request = &run.request;
    let has_host_folder = request.sandbox.dir.is_some()
        || request.sandbox.home.is_some()
        || !request.sandbox.mounts.is_empty();
    if request.sandbox.user == User::Root && request.sandbox.has_image() && !has_host_folder {
        spec.subordinate_ids = SubordinateIds::find();
        let writable = spec.binds.iter().filter(|bind| bind.is_writable());
        let folders = writable.map(|bind| bind.source.clone()).collect();
        // The commit that lets the sandbox start carries this.
        run.amend(|entry| entry.progress.lent = spec.subordinate_ids.zip(Some(folders)));
    }
}

/// apt checks that it has really become the user with which it downloads.
pub(crate) fn apt_settings() -> GeneratedFile {
    GeneratedFile::new(APT_SETTINGS, "APT::Sandbox::User \"root\";\n")
}
