//! Gives a sandbox its programs: the host's, or an image's.

use std::collections::BTreeMap;

use stowbox_agents::AgentKind;
use stowbox_image::LockedImage;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_sandbox::{Overlay, Spec, login_shell};

use crate::keeper::sandbox_kind::SandboxKind;
use crate::run::git_sandbox::IMAGE_ROOT;
use crate::run::handle::Run;
use crate::run::images::{OWN_FOLDER, home_tools, store};
use crate::state::home::make_folder;

const OWN_PATH: &str = "/opt/stowbox/bin:/home/user/.local/bin";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where files are placed while a sandbox runs. Whatever an image has there is covered.
const GENERATED_FOLDERS: [&str; 3] = ["/inbox", "/opt/stowbox", OWN_FOLDER];
const EXIT_NOT_FOUND: i32 = 127;

/// A root file system, before the run's own mounts and files are added.
pub(crate) struct Rootfs {
    pub(crate) spec: Spec,
    /// `PATH`, `SHELL` and whatever else its programs expect.
    pub(crate) variables: BTreeMap<String, String>,
    /// Keeps the layers until the sandbox ends.
    pub(crate) image: Option<LockedImage>,
}

pub(crate) fn prepare(
    run: &Run,
    guest: &SandboxKind,
    fetch: impl FnOnce(String) -> Result<LockedImage>,
) -> Result<Rootfs> {
    let name = run.request.sandbox.image.clone().filter(|_| run.request.sandbox.has_image());
    let mut rootfs = if let Some(name) = name {
        on_image(run, fetch(name)?)?
    } else if let Some((mut spec, variables)) = guest.own_root() {
        if guest.capabilities().can_mount {
            reserve_generated_paths(&mut spec);
        }
        Rootfs { spec, variables, image: None }
    } else {
        on_host(run)?
    };
    let path = rootfs.variables.entry("PATH".into()).or_insert(SYSTEM_PATH.into());
    path.insert_str(0, &format!("{OWN_PATH}:"));
    Ok(rootfs)
}

fn on_host(run: &Run) -> Result<Rootfs> {
    let (mut spec, mut path) = (Spec::host_image(), String::new());
    let mut variables = BTreeMap::from([("SHELL".into(), login_shell().into())]);
    for tool in &run.request.sandbox.home_tools {
        let toolchain = home_tools::require(*tool, &run.credentials.variables)?;
        spec.binds.extend(toolchain.binds);
        variables.extend(toolchain.variables);
        path += &format!("{}:", toolchain.programs.display());
    }
    variables.insert("PATH".into(), path + SYSTEM_PATH);
    Ok(Rootfs { spec, variables, image: None })
}

fn on_image(run: &Run, locked: LockedImage) -> Result<Rootfs> {
    let (store, scratch) = (store(&run.home).layers(), run.home.scratch(&run.id).join(IMAGE_ROOT));
    make_folder(&scratch).cannot("make the folder for the image's changes")?;
    let layers = &locked.image.layers;
    let mut spec =
        Spec::image(Overlay { store: &store, layers, scratch: &scratch, includes_tmp: false });
    let shell = if locked.view.has("/bin/bash") { "/bin/bash" } else { "/bin/sh" };
    spec.add_user(shell, |path| locked.view.read(path));
    reserve_generated_paths(&mut spec);

    let mut variables = locked.image.config.env.clone();
    variables.insert("SHELL".into(), shell.into());
    run.amend(|entry| entry.record.image_id = Some(locked.image.id.clone()));
    Ok(Rootfs { spec, variables, image: Some(locked) })
}

/// Keeps an image's own files from the paths that get generated files later.
fn reserve_generated_paths(spec: &mut Spec) {
    let folders = GENERATED_FOLDERS.into_iter().chain(AgentKind::managed_folders());
    spec.folders.extend(folders.map(Into::into));
    spec.links.push(("/etc/gitconfig".into(), "stowbox/gitconfig".into()));
}

/// Says where a program that is not found could come from.
pub(crate) fn explain_missing(run: &Run, program: &str, error: Error) -> Error {
    let sandbox = &run.request.sandbox;
    let hint = match &sandbox.image {
        _ if error.kind != ErrorKind::CommandNotFound => None,
        Some(image) if sandbox.has_image() => Some(format!(
            "The image {image} lacks it, or the interpreter or C library that it was made for."
        )),
        _ => home_tools::hint(Some(program), &sandbox.home_tools, &run.credentials.variables),
    };
    Error { hint: hint.or(error.hint), ..error }
}

/// A shell does not tell which program it missed, so this names every tool that could have it.
pub(crate) fn hint_for_exit(run: &Run, exit_code: i32) -> Option<String> {
    let sandbox = &run.request.sandbox;
    let may_help = exit_code == EXIT_NOT_FOUND && !sandbox.has_image();
    may_help.then(|| home_tools::hint(None, &sandbox.home_tools, &run.credentials.variables))?
}
