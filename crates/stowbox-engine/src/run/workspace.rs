//! A workspace's folders on this machine.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use stowbox_files::{Folder, Root};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::{RunId, WorkspaceName};
use stowbox_model::request::{RunRequest, SandboxSpec};

use crate::state::home::{Home, change_time, make_folder};

/// What a new workspace's `/data` holds, parents first.
const DATA_FOLDERS: &[&str] =
    &["sessions", "events", "outbox", "outbox/email", "outbox/sent", "outbox/failed"];

/// The file in `/data` that notes which secrets the workspace has had.
pub(crate) const SECRET_TAGS: &str = ".secret-tags";
const WITHHELD: &str = "withheld-";

#[derive(Clone)]
pub(crate) struct Workspace {
    pub(crate) name: WorkspaceName,
    pub(crate) path: PathBuf,
    /// The user's folders that replace the project and home. They are never deleted.
    host_project: Option<PathBuf>,
    host_home: Option<PathBuf>,
}

impl Workspace {
    pub(crate) fn new(home: &Home, name: WorkspaceName) -> Self {
        Self { path: home.workspace(&name), name, host_project: None, host_home: None }
    }

    pub(crate) fn for_run(self, request: &RunRequest) -> Self {
        let SandboxSpec { dir, home, .. } = &request.sandbox;
        Self { host_project: dir.clone(), host_home: home.clone(), ..self }
    }

    /// Sets the host folder, if any, that replaces the project.
    pub(crate) fn in_place(self, host_project: Option<PathBuf>) -> Self {
        Self { host_project, ..self }
    }

    /// Returns where it is put together before it takes its name.
    pub(crate) fn staged(&self, home: &Home) -> Self {
        Self { path: imports(home).join(self.name.as_str()), ..self.clone() }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Opens one of its folders, so that no path leads out of it.
    pub(crate) fn open(&self, root: Root) -> Result<Folder> {
        Ok(Folder::open(&self.folder(root), root)?)
    }

    /// Returns the folder, made if it is missing, in which each sync remembers what it has seen.
    pub(super) fn sync_states(&self) -> Result<PathBuf> {
        let folder = self.path.join("sync");
        make_folder(&folder).cannot(format_args!("make {}", folder.display())).map(|()| folder)
    }

    /// Returns where the commits of a run in place go if they may not reach its folder.
    pub(super) fn withheld_commits_of(&self, id: &RunId) -> PathBuf {
        self.path.join(format!("{WITHHELD}{id}.git"))
    }

    /// Lists those repositories, which are in no checkpoint.
    pub(crate) fn withheld_commits(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let is_one =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(WITHHELD);
        entries.filter(is_one).map(|entry| entry.path())
    }

    /// Returns the host path of what a sandbox sees as `root`.
    pub(crate) fn folder(&self, root: Root) -> PathBuf {
        self.host_folder(root).map_or_else(|| self.path.join(root.name()), Path::to_owned)
    }

    pub(crate) fn host_folder(&self, root: Root) -> Option<&Path> {
        match root {
            Root::Project => self.host_project.as_deref(),
            Root::Home => self.host_home.as_deref(),
            Root::Data => None,
        }
    }

    /// Makes the folders that are missing.
    pub(crate) fn make(&self) -> Result<()> {
        let make = || -> io::Result<()> {
            make_folder(&self.path)?;
            for root in Root::ALL {
                let folder = self.path.join(root.name());
                match fs::create_dir(&folder) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    Ok(()) if root == Root::Data => {
                        DATA_FOLDERS.iter().try_for_each(|it| fs::create_dir(folder.join(it)))?;
                    }
                    other => other?,
                }
            }
            Ok(())
        };
        make().cannot(format_args!("make the workspace {}", self.name))
    }

    /// Says whether a new workspace is still as it was made. Of a project with a repository,
    /// this sees only the files; its history is for the rescue to judge.
    pub(crate) fn is_untouched(&self, project_mark: Option<Timestamp>) -> bool {
        let own = |root: Root| self.path.join(root.name());
        let holds_only = |folder: PathBuf, allowed: &dyn Fn(&Path) -> bool| {
            fs::read_dir(folder).is_ok_and(|mut all| {
                all.all(|entry| entry.is_ok_and(|entry| allowed(&entry.path())))
            })
        };
        let data = own(Root::Data);
        let is_standard = |path: &Path| {
            DATA_FOLDERS.iter().chain(&[SECRET_TAGS]).any(|name| data.join(name) == path)
                && !path.is_symlink()
        };
        let is_project_link = |path: &Path| {
            path.ends_with("project")
                && fs::read_link(path).is_ok_and(|target| target == Root::Project.mount_point())
        };
        self.is_project_untouched(project_mark)
            && holds_only(own(Root::Home), &is_project_link)
            && [""].iter().chain(DATA_FOLDERS).all(|name| holds_only(data.join(name), &is_standard))
    }

    /// Says whether no file of the project has changed since `mark` or, with none, whether it is empty.
    pub(crate) fn is_project_untouched(&self, mark: Option<Timestamp>) -> bool {
        let project = self.folder(Root::Project);
        match mark {
            Some(time) => written_since(&project, time).is_ok_and(|written| !written),
            None => fs::read_dir(project).is_ok_and(|mut entries| entries.next().is_none()),
        }
    }
}

/// Returns the folder of the workspaces that are still being imported.
pub(super) fn imports(home: &Home) -> PathBuf {
    home.path().join("imports")
}

/// Ignored files count too, such as what a build wrote.
fn written_since(project: &Path, time: Timestamp) -> io::Result<bool> {
    let git = project.join(".git");
    let mut pending = vec![project.to_owned()];
    while let Some(folder) = pending.pop() {
        if change_time(&fs::metadata(&folder)?)? > time {
            return Ok(true);
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.extend(Some(entry.path()).filter(|path| *path != git));
            } else if change_time(&entry.metadata()?)? > time {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
