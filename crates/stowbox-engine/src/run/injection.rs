//! Puts a run's configuration into its workspace, and takes it out again.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stowbox_agents::InjectionPlan;
use stowbox_files::Root;
use stowbox_git::RepoPath;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::progress::Injected;

use super::handle::Run;
use crate::state::home::{Home, read_if_present, write_json};

/// In HOME, where some tools expect the project.
const PROJECT_LINK: &str = "project";
const LIST: &str = "injected.json";

/// Links the project into HOME, unless something else has that name or HOME is read-only.
pub(crate) fn link_project(run: &Run) -> Result<()> {
    use io::ErrorKind::{AlreadyExists, PermissionDenied};
    match symlink(Root::Project.mount_point(), project_link(run)) {
        Err(error) if matches!(error.kind(), AlreadyExists | PermissionDenied) => Ok(()),
        other => other.cannot("link the project into HOME"),
    }
}

/// Writes `plan`'s files. Nothing may be changing the workspace.
pub(crate) fn apply(run: &Run, plan: &InjectionPlan) -> Result<()> {
    let applied = plan.apply(&open(run, Root::Home)?, &open(run, Root::Project)?, &journal(run))?;
    let mut injected = all(run)?;
    injected.home = applied.home_paths;
    for file in applied.project_files {
        injected.project.push((RepoPath::new(&file.path.to_string_lossy())?, file.bytes));
    }
    write_list(run, &injected)
}

fn write_list(run: &Run, injected: &Injected) -> Result<()> {
    write_json(&list(run), injected).cannot("record the injected files")
}

/// Returns all that was injected in this run, even if it has been withdrawn: commits may still hold it.
pub(crate) fn all(run: &Run) -> Result<Injected> {
    const ACTION: &str = "read the list of injected files";
    let bytes = read_if_present(list(run)).cannot(ACTION)?;
    bytes.map_or(Ok(Injected::default()), |bytes| serde_json::from_slice(&bytes).cannot(ACTION))
}

/// Returns [`all`] for a process that does not hold the run, unless nothing was injected.
pub(crate) fn listed(home: &Home, id: &RunId) -> Option<Injected> {
    serde_json::from_slice(&fs::read(home.scratch(id).join(LIST)).ok()?).ok()
}

/// Makes [`all`] return what an earlier pod of the run has reported.
pub(crate) fn restore_list(run: &Run) -> Result<()> {
    run.read(|entry| entry.progress.injected.clone()).map_or(Ok(()), |it| write_list(run, &it))
}

/// Returns what is injected now.
pub(crate) fn current(run: &Run) -> Result<Injected> {
    let mut injected = if journal(run).exists() { all(run)? } else { Injected::default() };
    injected.home.extend(is_linked(run).then(|| PROJECT_LINK.into()));
    Ok(injected)
}

/// Undoes [`apply`], however far that got. Safe to repeat.
pub(crate) fn withdraw(run: &Run) -> Result<()> {
    if !journal(run).exists() {
        return Ok(());
    }
    let (home, project) = (open(run, Root::Home)?, open(run, Root::Project)?);
    for path in stowbox_agents::withdraw(&home, &project, &journal(run))? {
        let path = Path::new("~").join(path);
        run.warn(format_args!("an injected file was edited; the edit is in {}", path.display()));
    }
    Ok(stowbox_files::remove_tree(&journal(run))?)
}

/// Undoes [`link_project`]. A link that stays does no harm, so this cannot fail.
pub(super) fn unlink_project(run: &Run) {
    if is_linked(run) {
        let _ = fs::remove_file(project_link(run));
    }
}

/// Opens one of the workspace's folders, so that no path below it leads out.
pub(crate) fn open(run: &Run, root: Root) -> Result<Dir> {
    let path = run.workspace.folder(root);
    Dir::open_ambient_dir(&path, ambient_authority())
        .cannot(format_args!("open {}", path.display()))
}

fn is_linked(run: &Run) -> bool {
    fs::read_link(project_link(run)).is_ok_and(|target| target == Root::Project.mount_point())
}

fn project_link(run: &Run) -> PathBuf {
    run.workspace.folder(Root::Home).join(PROJECT_LINK)
}

fn journal(run: &Run) -> PathBuf {
    run.home.scratch(&run.id).join("injection")
}

fn list(run: &Run) -> PathBuf {
    run.home.scratch(&run.id).join(LIST)
}
