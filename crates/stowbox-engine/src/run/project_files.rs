//! Writes a stored project's files into a run's scratch folder, which goes when the run is done.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use stowbox_files::remove_tree;
use stowbox_model::agent_settings::AgentSettings;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::project::Definition;

use super::handle::Run;
use crate::config::request_paths;
use crate::state::home::make_folder;

/// Returns a run's agent settings, with the files of its stored project as they are now. Each kind
/// of file that the project has takes the place of the machine's.
pub(crate) fn agent_settings_of(run: &Run) -> Result<AgentSettings> {
    let mut settings = run.request.job.agent_settings.clone();
    // Setup or an earlier task may have run in a --dir since the request was admitted.
    request_paths::check_agent_paths(&settings, &run.home)?;
    let Some(name) = &settings.stored else { return Ok(settings) };
    if let Some(project) = run.with_database(|database| database.project(name))? {
        let folder = run.home.scratch(&run.id).join("project");
        remove_tree(&folder)?;
        unpack(&project.definition, &folder, &mut settings)?;
    }
    Ok(settings)
}

fn unpack(project: &Definition, folder: &Path, settings: &mut AgentSettings) -> Result<()> {
    if let Some(text) = &project.system_prompt {
        settings.system_prompt = Some(write(folder.join("prompt"), text.as_bytes(), false)?);
    }
    if let Some(text) = &project.instructions {
        settings.instructions = Some(write(folder.join("instructions"), text.as_bytes(), false)?);
    }
    settings.skills.retain(|_| project.skills.is_empty());
    for (name, skill) in project.skills.iter().filter(|(_, it)| it.enabled != Some(false)) {
        let top = folder.join("skills").join(name);
        for (path, file) in &skill.files {
            write(top.join(path), &file.encoding.decode(&file.content, path)?, file.executable)?;
        }
        settings.skills.push(top);
    }
    settings.commands.retain(|_| project.commands.is_empty());
    for (name, command) in project.commands.iter().filter(|(_, it)| it.enabled != Some(false)) {
        let path = folder.join("commands").join(format!("{name}.md"));
        settings.commands.push(write(path, command.content.as_bytes(), false)?);
    }
    settings.scripts.retain(|_| project.scripts.is_empty());
    for (name, script) in project.scripts.iter().filter(|(_, it)| it.enabled != Some(false)) {
        let bytes = script.encoding.decode(&script.content, name)?;
        settings.scripts.push(write(folder.join("scripts").join(name), &bytes, true)?);
    }
    Ok(())
}

fn write(path: PathBuf, bytes: &[u8], is_executable: bool) -> Result<PathBuf> {
    let mode = Permissions::from_mode(if is_executable { 0o755 } else { 0o644 });
    (make_folder(path.parent().unwrap_or(&path)))
        .and_then(|()| fs::write(&path, bytes))
        .and_then(|()| fs::set_permissions(&path, mode))
        .cannot(format_args!("write {}", path.display()))?;
    Ok(path)
}
