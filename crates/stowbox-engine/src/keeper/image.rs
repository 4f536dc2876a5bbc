//! Gives a sandbox its programs: the host's, or an image's.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use stowbox_agents::AgentKind;
use stowbox_files::Root;
use stowbox_image::LockedImage;
use stowbox_sandbox::{Overlay, Spec, login_shell};
use stowbox_util::lock;

use super::Keeper;
use super::phase::Phase;
use crate::model::error::{Attempt, Error, ErrorKind, Result};
use crate::run::git_sandbox::IMAGE_ROOT;
use crate::run::handle::Run;
use crate::run::images::{Library, OWN_FOLDER, Onlooker, home_tools, store};
use crate::state::home::make_folder;

const OWN_PATH: &str = "/opt/stowbox/bin:/home/user/.local/bin";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Where files are placed while a sandbox runs. Whatever an image has there is covered.
const GENERATED_FOLDERS: [&str; 3] = ["/inbox", "/opt/stowbox", OWN_FOLDER];
const EXIT_NOT_FOUND: i32 = 127;
/// How often a wait for a pull looks whether the run is still wanted.
const STEP: Duration = Duration::from_millis(50);

/// A root, before anything of the run's is added.
pub(super) struct System {
    pub(super) spec: Spec,
    /// `PATH`, `SHELL` and whatever else its programs expect.
    pub(super) variables: BTreeMap<String, String>,
    /// Keeps the layers for as long as the sandbox lives.
    pub(super) image: Option<LockedImage>,
}

pub(super) fn prepare(keeper: &Arc<Keeper>) -> Result<System> {
    let run = &keeper.run;
    let mut system =
        match run.request.sandbox.image.clone().filter(|_| run.request.sandbox.has_image()) {
            Some(name) => on_image(run, fetch(keeper, name)?)?,
            None => match keeper.guest.own_root() {
                Some((mut spec, variables)) => {
                    spec.links
                        .extend(keeper.guest.capabilities().can_mount.then(git_settings_link));
                    System { spec, variables, image: None }
                }
                None => on_host(run)?,
            },
        };
    system
        .variables
        .entry("PATH".into())
        .or_insert(SYSTEM_PATH.into())
        .insert_str(0, &format!("{OWN_PATH}:"));
    Ok(system)
}

fn on_host(run: &Run) -> Result<System> {
    let (mut spec, mut path) = (Spec::host_image(), String::new());
    let mut variables = BTreeMap::from([("SHELL".into(), login_shell().into())]);
    for tool in &run.request.sandbox.home_tools {
        let toolchain = tool.require(&run.credentials.variables)?;
        spec.binds.extend(toolchain.binds);
        variables.extend(toolchain.variables);
        path += &format!("{}:", toolchain.programs.display());
    }
    variables.insert("PATH".into(), path + SYSTEM_PATH);
    Ok(System { spec, variables, image: None })
}

fn on_image(run: &Run, held: LockedImage) -> Result<System> {
    let (store, scratch) = (store(&run.home).layers(), run.home.scratch(&run.id).join(IMAGE_ROOT));
    make_folder(&scratch).cannot("make room for the image's changes")?;
    let layers = &held.image.layers;
    let mut spec =
        Spec::image(Overlay { store: &store, layers, scratch: &scratch, includes_tmp: false });
    let shell = if held.view.has("/bin/bash") { "/bin/bash" } else { "/bin/sh" };
    spec.add_user(shell, |path| held.view.read(path));
    spec.folders
        .extend(GENERATED_FOLDERS.into_iter().chain(AgentKind::managed_folders()).map(Into::into));
    spec.links.push(git_settings_link());

    let mut variables = held.image.config.env.clone();
    variables.insert("SHELL".into(), shell.into());
    run.amend(|entry| entry.record.image_id = Some(held.image.id.clone()));
    Ok(System { spec, variables, image: Some(held) })
}

fn git_settings_link() -> (PathBuf, PathBuf) {
    ("/etc/gitconfig".into(), "stowbox/gitconfig".into())
}

/// A pull cannot be interrupted, so a run that ends leaves it to end with the keeper.
fn fetch(keeper: &Arc<Keeper>, name: String) -> Result<LockedImage> {
    let (sender, fetched) = mpsc::channel();
    keeper.spawn(move |keeper| {
        let run = &keeper.run;
        let library = Library {
            home: run.home.clone(),
            variables: run.credentials.variables.clone(),
            cwd: run.credentials.cwd.clone(),
            bounds: run.request.internal.policy.clone(),
        };
        let progress = keeper.progress_reporter();
        let notes = |note: &str| keeper.client.note(note);
        let onlooker = Onlooker { notes: &notes, progress: &progress, ..Onlooker::NOBODY };
        let _ = sender.send(library.get_for(&name, &run.workspace.folder(Root::Project), onlooker));
    });
    loop {
        match fetched.recv_timeout(STEP) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) if matches!(*lock(&keeper.phase), Phase::Starting) => {}
            Err(_) => return Err(keeper.has_ended()),
        }
    }
}

/// Says where a program that is not found could come from.
pub(super) fn explain_missing(run: &Run, program: &str, error: Error) -> Error {
    let hint = match &run.request.sandbox.image {
        _ if error.kind != ErrorKind::CommandNotFound => None,
        Some(image) if run.request.sandbox.has_image() => Some(format!(
            "The image {image} lacks it, or the interpreter or C library that it was made for."
        )),
        _ => home_tools::hint(
            Some(program),
            &run.request.sandbox.home_tools,
            &run.credentials.variables,
        ),
    };
    Error { hint: hint.or(error.hint), ..error }
}

/// A shell does not tell which program it missed, so this names every tool that could have it.
pub(super) fn hint_for_exit(run: &Run, exit_code: i32) -> Option<String> {
    let may_help = exit_code == EXIT_NOT_FOUND && !run.request.sandbox.has_image();
    may_help.then(|| {
        home_tools::hint(None, &run.request.sandbox.home_tools, &run.credentials.variables)
    })?
}
