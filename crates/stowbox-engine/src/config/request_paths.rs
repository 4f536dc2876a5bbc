//! Resolves and checks the host paths that a request names.

use std::fs;
use std::path::{Path, PathBuf};

use stowbox_model::agent_settings::AgentSettings;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::paths::real_path;
use stowbox_model::request::RunRequest;
use stowbox_model::request::image::ImageSource;
use stowbox_model::variables::Variables;
use stowbox_sandbox::Spec;

use super::host_paths;
use crate::state::home::Home;

/// Refuses a path that leads through a sandbox's link.
pub(crate) fn check_agent_paths(settings: &AgentSettings, home: &Home) -> Result<()> {
    agent_paths(settings).try_for_each(|path| host_paths::resolve(home, path).map(drop))
}

fn agent_paths(settings: &AgentSettings) -> impl Iterator<Item = &PathBuf> {
    let AgentSettings { system_prompt, instructions, skills, commands, scripts, .. } = settings;
    system_prompt.iter().chain(instructions).chain(skills).chain(commands).chain(scripts)
}

/// Returns the path by which a resolved request would show its sandbox any of `secret`, a real path.
pub(super) fn showing(secret: &Path, request: &RunRequest, home: &Home) -> Option<PathBuf> {
    let mut shown: Vec<_> =
        agent_paths(&request.job.agent_settings).map(|path| real_path(path)).collect();
    shown.extend(request.job.attach.iter().cloned());
    // No mount shows the state directory.
    if !secret.starts_with(home.path()) {
        shown.extend(request.host_paths().map(Path::to_owned));
        let system = (!request.sandbox.has_image()).then(Spec::host_image);
        shown.extend(system.into_iter().flat_map(|spec| spec.binds).map(|bind| bind.source));
    }
    shown.into_iter().find(|path| secret.starts_with(path) || path.starts_with(secret))
}

/// Returns where `on_finish` starts: at the settings file that was found from `cwd`, or else there.
///
/// It is `/` if any sandbox could write there: `make notify` would then run an agent's code.
pub(crate) fn on_finish_start<'a>(request: &'a RunRequest, home: &Home, cwd: &'a Path) -> &'a Path {
    let found = request.job.on_finish_folder.as_deref().filter(|folder| cwd.starts_with(folder));
    let start = found.unwrap_or(cwd);
    let overlaps = |folder: &Path| start.starts_with(folder) || folder.starts_with(start);
    let is_exposed =
        request.sandbox.writable_paths().any(overlaps) || host_paths::has_had_sandbox(home, start);
    if is_exposed || !start.is_dir() { Path::new("/") } else { start }
}

/// Refuses an `on_finish` that names what a sandbox could have written.
pub(crate) fn check_on_finish(
    request: &RunRequest,
    home: &Home,
    cwd: &Path,
    variables: &Variables,
) -> Result<()> {
    let Some(command) = &request.job.on_finish else { return Ok(()) };
    host_paths::check_command(home, command, on_finish_start(request, home, cwd), variables)
}

/// Makes the paths canonical, and the folders that are made on demand.
pub(crate) fn resolve(request: &mut RunRequest, cwd: &Path, home: &Home) -> Result<()> {
    // A run may have waited in the queue since its paths were checked.
    let policy = request.internal.policy.clone();
    let check = |flag: &str, path: &Path| match &policy {
        // It may be the project's own image.
        Some(policy) if flag == "--image" => policy.of_all_projects().check_path(path),
        Some(policy) => policy.check_path(path),
        None => Ok(()),
    };
    let resolve = |flag: &str, path: &mut PathBuf, is_made: bool| {
        let action = format!("use {} for {flag}", path.display());
        *path = host_paths::resolve(home, &cwd.join(&*path))?;
        check(flag, path)?;
        if path.starts_with(home.path()) {
            return Err(Error::invalid(format_args!(
                "cannot {action}: it is part of STOWBOX_HOME"
            )));
        }
        if is_made {
            fs::create_dir_all(&*path).cannot(&action)?;
        }
        fs::metadata(&*path).cannot(&action)?;
        Ok(())
    };
    for mount in request.sandbox.mounts.iter_mut().filter(|mount| mount.workspace().is_none()) {
        resolve("--mount", &mut mount.source, false)?;
    }
    for path in request.git.only.iter_mut().chain(&mut request.git.allow_secrets_in) {
        *path = path
            .without_pattern()
            .map_err(|error| Error { kind: ErrorKind::Invalid, ..error.into() })?;
    }
    request.job.attach.iter_mut().try_for_each(|path| resolve("--attach", path, false))?;
    if let Some(path) =
        request.sandbox.image.as_deref().and_then(|name| ImageSource::of(name).path())
    {
        let mut path = path.to_owned();
        resolve("--image", &mut path, false)?;
        request.sandbox.image = Some(path.to_string_lossy().into_owned());
    }
    let mut places = request.sandbox.store.iter().chain(&request.sandbox.sync);
    places.try_for_each(|place| host_paths::check_location(home, cwd, place))?;
    check_agent_paths(&request.job.agent_settings, home)?;
    let folders = [&mut request.sandbox.store, &mut request.sandbox.sync].into_iter().flatten();
    for folder in folders.filter(|place| !place.contains("://")) {
        *folder = cwd.join(&*folder).to_string_lossy().into_owned();
    }
    request.sandbox.dir.iter_mut().try_for_each(|dir| resolve("--dir", dir, true))?;
    request.sandbox.dir.iter().try_for_each(|dir| host_paths::check_checkout(home, dir))?;
    request.sandbox.home.iter_mut().try_for_each(|home| resolve("--home", home, true))
}
