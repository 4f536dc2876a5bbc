//! The files that a host folder's git ignores, which stay on this machine.
//!
//! A sandbox may use them, but the workspace's checkpoints leave them out, so they reach no bucket,
//! fork or export. For the sake of a rewind they are saved in a second store, which lies beside the
//! workspace's folders and has no bucket. A checkpoint's label names its counterpart there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stowbox_files::Root;
use stowbox_files::sync::original_of;
use stowbox_git::HostGit;
use stowbox_model::error::{Cannot, Result};
use stowbox_model::variables::Variables;
use stowbox_snapshot::{
    Checkpoint, CheckpointOptions, CheckpointOutcome, Folder, Prune, Retention, Skipped, Store,
};

use super::store::{History, stored_as};
use crate::state::home::{make_folder, read_if_present, unless_missing, write_durably};

/// The label of a checkpoint that names its counterpart in the second store.
pub(super) const LABEL: &str = "ignored";
/// The list for the workspace's own project, which an import, a sync or a checkpoint brought in.
const OWN_LIST: &str = "ignored";
/// That list as the last sync with a folder left it. The project's git cannot shorten this one,
/// since a sync carries no `.git`: it may still track what the folder has come to ignore.
const SYNC_LIST: &str = "ignored-in-sync";
/// The folders that the project has been synced with.
const SYNCED_FOLDERS: &str = "synced-folders";
/// The list for the folder of a `--dir`.
const DIR_LIST: &str = "ignored-in-dir";
/// Present if the latest run with a `--dir` had `--upload-ignored`.
const UPLOADS_IGNORED: &str = "upload-ignored";
/// The history in the second store, and the attachment that has each checkpoint's list.
const NAME: &str = "ignored";
/// A fork of that history, which lasts for one restore.
const RESTORING: &str = "restoring";

/// Relative to the project.
pub(super) type Paths = BTreeSet<PathBuf>;

/// Lists what git ignores in a folder of the caller's.
pub fn ignored_in(folder: &Path, variables: &Variables) -> Result<Paths> {
    let scratch = tempfile::tempdir().cannot("make a folder for git")?;
    let git = HostGit::new(&variables.0);
    Ok(git.ignored_paths(folder, &Paths::new(), original_of, scratch.path())?)
}

impl History {
    /// Returns the paths of the project that stay on this machine, as they were last noted.
    pub(crate) fn ignored(&self) -> Result<Paths> {
        let is_uploaded =
            self.is_in_place() && self.workspace.path().join(UPLOADS_IGNORED).exists();
        if is_uploaded { Ok(Paths::new()) } else { self.read_list() }
    }

    /// Notes what git ignores in `folder`, from which the project is filled.
    pub(crate) fn note_ignored(&self, folder: &Path) -> Result<()> {
        let earlier = self.read_list()?;
        let mut paths = self.ask_git(folder, &earlier)?;
        // Git is asked before each checkpoint of a `--dir`. Elsewhere the list must remember.
        if self.is_in_place() {
            paths.retain(|path| folder.join(path).symlink_metadata().is_ok());
        }
        if paths == earlier { Ok(()) } else { self.write_list(&paths) }
    }

    /// Notes what git ignores in a `folder` that the project is synced with.
    pub(super) fn note_ignored_in_synced(&self, folder: &Path) -> Result<()> {
        self.note_ignored(folder)?;
        let file = self.workspace.path().join(SYNCED_FOLDERS);
        let mut folders = read(&file)?;
        if folders.insert(folder.into()) {
            write(&file, &folders)?;
        }
        let (paths, file) = (self.read_list()?, self.workspace.path().join(SYNC_LIST));
        if paths == read(&file)? { Ok(()) } else { write(&file, &paths) }
    }

    /// Keeps the list of the workspace's own project in step with what a job moves or commits.
    pub(super) fn refresh_ignored(&self) -> Result<()> {
        let (earlier, project) = (self.read_list()?, self.workspace.folder(Root::Project));
        if earlier.is_empty() || !project.exists() || !self.has_checkpoints()? {
            return Ok(());
        }
        // The git of a project that awaits a restore knows nothing of the newest list.
        if self.is_ahead_of_folders()? {
            return Ok(());
        }
        let mut paths = self.ask_git(&project, &earlier)?;
        // The project may lack the index that tracks a file in spite of a pattern. So what a synced
        // folder has is for that folder's git to judge, and what was saved before stays saved.
        let synced = read(&self.workspace.path().join(SYNCED_FOLDERS))?;
        let newest = self.store.snapshot(self.name(), None)?;
        paths.retain(|path| {
            let is_judged = || {
                synced.iter().any(|folder| folder.join(path).symlink_metadata().is_ok())
                    || newest.list(&stored_as(Root::Project).join(path)).is_ok()
            };
            earlier.contains(path) || !is_judged()
        });
        paths.extend(read(&self.workspace.path().join(SYNC_LIST))?);
        // Another machine may have the file, and must not take it for deleted.
        let is_missing = |path: &&PathBuf| project.join(path).symlink_metadata().is_err();
        paths.extend(earlier.iter().filter(is_missing).cloned());
        if paths == earlier { Ok(()) } else { self.write_list(&paths) }
    }

    fn ask_git(&self, folder: &Path, earlier: &Paths) -> Result<Paths> {
        let scratch = make_folder(self.workspace.path())
            .and_then(|()| tempfile::tempdir_in(self.workspace.path()))
            .cannot("make a folder for git")?;
        Ok(self.git.ignored_paths(folder, earlier, original_of, scratch.path())?)
    }

    /// Adds paths to those that stay on this machine.
    pub(crate) fn add_ignored(&self, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let mut all = self.read_list()?;
        let count = all.len();
        all.extend(paths);
        if all.len() == count { Ok(()) } else { self.write_list(&all) }
    }

    /// Records whether the user asks for the ignored files to be uploaded too.
    pub(super) fn set_upload_ignored(&self, is_asked: bool) -> Result<()> {
        let mark = self.workspace.path().join(UPLOADS_IGNORED);
        match (self.is_in_place(), is_asked) {
            (true, true) => write_durably(&mark, b""),
            (true, false) => unless_missing(fs::remove_file(mark)),
            (false, true) => [SYNC_LIST, OWN_LIST].into_iter().try_for_each(|list| {
                unless_missing(fs::remove_file(self.workspace.path().join(list)))
            }),
            (false, false) => Ok(()),
        }
        .cannot("note whether ignored files are uploaded")
    }

    /// Saves the ignored files of `project` in the second store, if there are any.
    pub(super) fn save_ignored(&self, project: &Folder) -> Result<Option<CheckpointOutcome>> {
        let paths = self.ignored()?;
        if paths.is_empty() {
            return Ok(None);
        }
        let store = self.ignored_store();
        let take = CheckpointOptions { only_if_changed: true, ..CheckpointOptions::default() };
        let is_first = !store.exists(NAME)?;
        let mut taken = store.checkpoint(NAME, &[narrowed(project, &paths)], take)?;
        // A machine that has only the names has changed nothing.
        taken.changed &= !is_first || taken.checkpoint.files > 0;
        if store.attachment(NAME, &taken.checkpoint.id, NAME)?.is_none() {
            store.attach(NAME, &taken.checkpoint.id, NAME, &encode(&paths))?;
        }
        Ok(Some(taken))
    }

    /// Takes the ignored files back to `target`, which the rest of `project` has been rewound to.
    /// They must have been saved, but for `unsaved`. Those that `target` says nothing of stay.
    pub(super) fn rewind_ignored(
        &self,
        target: &Checkpoint,
        project: &Folder,
        unsaved: &[Skipped],
    ) -> Result<()> {
        let (second, mut project, mut paths) =
            (self.ignored_store(), project.clone(), self.ignored()?);
        let unsaved = unsaved.iter().filter(|skipped| skipped.holds_data());
        let unsaved = unsaved.filter_map(|it| it.path.strip_prefix(project.root.name()).ok());
        project.excluded.extend(unsaved.map(PathBuf::from).collect::<Vec<_>>());

        // Another machine has the counterpart of its own checkpoints.
        if let Some(id) = target.labels.get(LABEL).filter(|id| second.find(NAME, Some(id)).is_ok())
        {
            paths.extend(decode(&second.attachment(NAME, id, NAME)?.unwrap_or_default()));
            self.add_ignored(paths.clone())?;
            // A restore that fails would keep its history from taking further checkpoints.
            second.remove(RESTORING)?;
            second.fork(NAME, Some(id), RESTORING)?;
            second.restore(RESTORING, &[narrowed(&project, &paths)])?;
            second.remove(RESTORING)?;
        } else if !paths.is_empty() {
            // It holds them itself if it was taken with `--upload-ignored`, or before they were ignored.
            let snapshot = self.store.snapshot(self.name(), None)?;
            paths.retain(|path| snapshot.list(&project.root.join(path)).is_ok());
            if !paths.is_empty() {
                self.store.restore(self.name(), &[narrowed(&project, &paths)])?;
            }
        }
        self.save_ignored(&project).map(drop)
    }

    /// Drops from the second store what no checkpoint names, and returns the bytes that it freed.
    pub(crate) fn prune_ignored(&self) -> Result<u64> {
        let second = self.ignored_store();
        if !second.exists(NAME)? || !self.has_checkpoints()? {
            return Ok(0);
        }
        let checkpoints = self.store.history(self.name())?.into_iter();
        let ids = checkpoints.filter_map(|mut it| it.labels.remove(LABEL)).collect();
        // A running sandbox may have added one that no checkpoint names yet.
        let retention = Some(Retention { ids, ..Retention::last(1) });
        Ok(second.prune(&Prune { retention, ..Prune::default() })?.bytes)
    }

    fn ignored_store(&self) -> Store {
        Store::open(self.workspace.path().join("ignored-store"), None)
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.workspace.host_folder(Root::Project).is_some()
    }

    fn list_path(&self) -> PathBuf {
        self.workspace.path().join(if self.is_in_place() { DIR_LIST } else { OWN_LIST })
    }

    fn read_list(&self) -> Result<Paths> {
        read(&self.list_path())
    }

    pub(super) fn write_list(&self, paths: &Paths) -> Result<()> {
        write(&self.list_path(), paths)
    }
}

fn read(file: &Path) -> Result<Paths> {
    let list = read_if_present(file).cannot("read the list of ignored files")?;
    Ok(decode(&list.unwrap_or_default()))
}

fn write(file: &Path, paths: &Paths) -> Result<()> {
    write_durably(file, &encode(paths)).cannot("keep the list of ignored files")
}

/// Returns `project` with everything excluded that is not one of `paths` or on the way to one.
fn narrowed(project: &Folder, paths: &Paths) -> Folder {
    let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|it| paths.contains(it));
    let outermost = paths.iter().filter(is_outermost);
    let parents: BTreeSet<_> = outermost.flat_map(|path| path.ancestors().skip(1)).collect();
    let mut folder = project.clone();
    folder.excluded.extend(std::mem::take(&mut folder.replaced).into_keys());
    for parent in &parents {
        for entry in fs::read_dir(project.path.join(parent)).into_iter().flatten().flatten() {
            let path = parent.join(entry.file_name());
            let leads_on =
                parents.contains(&*path) && entry.file_type().is_ok_and(|it| it.is_dir());
            if !paths.contains(&path) && !leads_on {
                folder.excluded.push(path);
            }
        }
    }
    folder
}

pub(super) fn encode(paths: &Paths) -> Vec<u8> {
    paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

pub(super) fn decode(list: &[u8]) -> Paths {
    let paths = list.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}
