//! Puts a run's configuration into its workspace, and takes it out again.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stowbox_agents::Plan;
use stowbox_files::Root;

use crate::error::{Attempt, Result};
use crate::run::Run;

/// In HOME, where some tools expect the project.
const PROJECT_LINK: &str = "project";

/// Writes `plan`'s files. No process may be running in the workspace.
pub(crate) fn apply(run: &Run, plan: Option<&Plan>) -> Result<()> {
    match symlink(Root::Project.mount_point(), project_link(run)) {
        // Whatever the home has under that name stays, and a read-only home goes without.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::AlreadyExists | io::ErrorKind::PermissionDenied
            ) => {}
        other => other.cannot("link the project into HOME")?,
    }
    if let Some(plan) = plan {
        plan.apply(&open(run, Root::Home)?, &open(run, Root::Project)?, &journal(run))?;
    }
    Ok(())
}

/// Undoes [`apply`], however far that got. Safe to repeat.
pub(crate) fn withdraw(run: &Run) -> Result<()> {
    let link = project_link(run);
    if fs::read_link(&link).is_ok_and(|target| target == Root::Project.mount_point()) {
        // A link that stays does no harm, and must not keep the work from being saved.
        let _ = fs::remove_file(link);
    }
    if journal(run).exists() {
        let moved = stowbox_agents::withdraw(
            &open(run, Root::Home)?,
            &open(run, Root::Project)?,
            &journal(run),
        )?;
        run.amend(|entry| {
            for path in moved {
                let path = Path::new("~").join(path);
                entry.record.warn(format_args!(
                    "an injected file was edited; the edit is in {}",
                    path.display()
                ));
            }
        });
    }
    Ok(())
}

/// Opens one of the workspace's folders, so that no path below it leads out.
pub(crate) fn open(run: &Run, root: Root) -> Result<Dir> {
    let path = run.workspace.folder(root);
    Dir::open_ambient_dir(&path, ambient_authority())
        .cannot(format_args!("open {}", path.display()))
}

fn project_link(run: &Run) -> PathBuf {
    run.workspace.folder(Root::Home).join(PROJECT_LINK)
}

fn journal(run: &Run) -> PathBuf {
    run.home.scratch(&run.id).join("injected")
}
