//! Folders that outlast sandboxes, and that several can have mounted at once. Each is the project
//! of a workspace of its own.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stowbox_files::{Entry, EntryKind, FileError, Folder, Root, WorkspacePath};
use stowbox_model::e2b::config::VolumeMount;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::request::Mount;
use stowbox_model::sandbox_api::files::absolute;

use super::roles::Role;
use super::{E2b, not_found, random_name};
use crate::placement::Feature;
use crate::run::workspace::Workspace;
use crate::service::engine::Engine;
use crate::service::workspaces::WorkspaceRef;
use crate::state::home::Lock;

const LONGEST_NAME: usize = 128;
const MOST_LISTED: usize = 100_000;

/// A volume.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Volume {
    /// Its id, which is also its workspace's name.
    pub id: WorkspaceName,
    /// Its name, which no other volume of its project has.
    pub name: String,
    project: Option<String>,
}

impl Role for Volume {
    const NAME: &str = "volume";

    fn workspace(&self) -> &WorkspaceName {
        &self.id
    }
}

impl E2b<'_> {
    /// Makes an empty volume.
    pub fn create_volume(&self, name: &str) -> Result<Volume> {
        self.engine.principal.check_may_write()?;
        self.engine.placement.require(Feature::Volumes)?;
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "_-".contains(it);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(Error::invalid(format_args!(
                "{name:?} cannot name a volume: use up to {LONGEST_NAME} letters, digits, `_` and `-`"
            )));
        }
        let project = self.own_project()?;
        let _lock = self.engine.home.lock(Lock::Named(&format!("volume {name}")))?;
        if self.volume_named(name, project.as_deref())?.is_some() {
            return Err(Error::conflict(format_args!("the volume {name} exists")));
        }
        let volume = Volume { id: random_name("volume-")?, name: name.into(), project };
        self.workspaces().create(&volume.id, None)?;
        self.database.save_role(&volume)?;
        self.database.flush().map(|()| volume)
    }

    /// Lists the volumes.
    pub fn volumes(&self) -> Result<Vec<Volume>> {
        let mut all = self.database.roles::<Volume>()?;
        all.retain(|volume| self.engine.principal.sees(volume.project.as_deref()));
        Ok(all)
    }

    /// Returns one volume.
    pub fn volume(&self, id: &str) -> Result<Volume> {
        let seen = |volume: &Volume| self.engine.principal.sees(volume.project.as_deref());
        self.database.role(id)?.filter(seen).ok_or_else(|| not_found("volume", id))
    }

    /// Deletes a volume and its files.
    pub fn remove_volume(&self, id: &str) -> Result<()> {
        self.engine.principal.check_may_write()?;
        self.workspaces().remove(&self.volume(id)?.id, false)
    }

    /// Takes and uploads a checkpoint of each volume that has changed, since no sandbox does.
    pub fn save_volumes(&self) -> Result<()> {
        let (workspaces, volumes) = (self.workspaces(), self.volumes()?);
        // One failure must not leave the others unsaved.
        let results: Vec<_> = volumes.iter().map(|it| workspaces.save_if_changed(&it.id)).collect();
        results.into_iter().collect()
    }

    /// Opens a volume's files.
    pub fn volume_files(&self, id: &str) -> Result<VolumeFiles> {
        let id = self.volume(id)?.id;
        let folder = Workspace::new(&self.engine.home, id.clone()).open(Root::Project)?;
        Ok(VolumeFiles { engine: self.engine.clone(), id, folder })
    }

    pub(super) fn check_volumes(
        &self,
        mounts: &[VolumeMount],
        project: Option<&str>,
    ) -> Result<()> {
        for (index, VolumeMount { name, path }) in mounts.iter().enumerate() {
            let is_free = |other: &VolumeMount| Path::new(&other.path) != Path::new(path);
            if !Mount::may_cover(Path::new(path)) || !mounts[..index].iter().all(is_free) {
                return Err(Error::invalid(format_args!("no volume can be mounted on {path:?}")));
            }
            self.volume_named(name, project)?.ok_or_else(|| not_found("volume", name))?;
        }
        Ok(())
    }

    /// Returns each folder with its place in the sandbox. A volume that has been deleted is left
    /// out.
    pub(super) fn volume_folders(
        &self,
        mounts: &[VolumeMount],
        project: Option<&str>,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut folders = Vec::new();
        for VolumeMount { name, path } in mounts {
            folders.extend(self.volume_named(name, project)?.map(|volume| {
                (Workspace::new(&self.engine.home, volume.id).folder(Root::Project), path.into())
            }));
        }
        Ok(folders)
    }

    fn volume_named(&self, name: &str, project: Option<&str>) -> Result<Option<Volume>> {
        let is_meant = |it: &Volume| it.name == name && it.project.as_deref() == project;
        Ok(self.volumes()?.into_iter().find(is_meant))
    }
}

/// The files of a volume. Paths start at its top, and each entry's `name` is its whole path.
pub struct VolumeFiles {
    engine: Engine,
    id: WorkspaceName,
    folder: Folder,
}

impl VolumeFiles {
    /// Describes a file, a folder or a link.
    pub fn describe(&self, path: &str) -> Result<Entry> {
        let name = relative(path);
        let entry = self.folder.describe(&name).map_err(volume_error)?;
        Ok(Entry { name: Path::new("/").join(name), ..entry })
    }

    /// Lists `depth` levels of a folder.
    pub fn list(&self, path: &str, depth: u32) -> Result<Vec<Entry>> {
        if self.describe(path)?.kind != EntryKind::Directory {
            return Err(Error::invalid(format_args!("{path} is not a folder")));
        }
        let (mut listed, mut pending) = (Vec::new(), vec![(relative(path), 1)]);
        while let Some((folder, level)) = pending.pop() {
            for entry in self.folder.list(&folder).map_err(volume_error)? {
                let name = folder.join(&entry.name);
                let is_entered = entry.kind == EntryKind::Directory && level < depth;
                pending.extend(is_entered.then(|| (name.clone(), level + 1)));
                listed.push(Entry { name: Path::new("/").join(name), ..entry });
            }
            if listed.len() > MOST_LISTED {
                return Err(Error::invalid(format_args!("{path} has over {MOST_LISTED} entries")));
            }
        }
        listed.sort_by(|one, other| one.name.cmp(&other.name));
        self.engine.workspaces().mask_entries(&self.id, listed)
    }

    /// Streams a regular file, which is masked for a read-only token as any workspace's is.
    pub fn read(&self, path: &str, out: &mut dyn Write) -> Result<()> {
        let mut file = self.folder.read(relative(path)).map_err(volume_error)?;
        if !self.engine.principal.is_read_only() {
            return io::copy(&mut file, out).map(drop).cannot("send the file");
        }
        let now = WorkspaceRef { workspace: self.id.clone(), checkpoint: None };
        let workspaces = self.engine.workspaces();
        workspaces.get_file(&now, &WorkspacePath::parse(relative(path))?)?.write_to(out)
    }

    /// Writes a file and its parents atomically.
    pub fn write(&self, path: &str, may_replace: bool, content: impl Read) -> Result<()> {
        self.engine.principal.check_may_write()?;
        if !may_replace && self.describe(path).is_ok() {
            return Err(exists(path));
        }
        self.folder.put(relative(path), content).map(drop).map_err(volume_error)
    }

    /// Makes a folder. With `makes_parents`, one that is there already is no error.
    pub fn make_folder(&self, path: &str, makes_parents: bool) -> Result<()> {
        self.engine.principal.check_may_write()?;
        if !makes_parents {
            if self.describe(path).is_ok() {
                return Err(exists(path));
            }
            self.describe(&format!("{path}/.."))?;
        }
        self.folder.make_folder(relative(path)).map_err(volume_error)
    }

    /// Sets the permission bits.
    pub fn set_mode(&self, path: &str, mode: u32) -> Result<()> {
        self.engine.principal.check_may_write()?;
        self.folder.set_mode(relative(path), mode).map_err(volume_error)
    }

    /// Removes a file, or a folder with all that it holds.
    pub fn remove(&self, path: &str) -> Result<()> {
        self.engine.principal.check_may_write()?;
        self.describe(path)?;
        self.folder.remove(relative(path), true).map_err(volume_error)
    }
}

/// Returns `path` relative to the volume's top, above which `..` does not lead.
fn relative(path: &str) -> PathBuf {
    absolute(Path::new("/"), &format!("/{path}")).components().skip(1).collect()
}

fn exists(path: &str) -> Error {
    Error::conflict(format_args!("{path} exists"))
}

/// Rewrites the paths in an error to be relative to the volume.
fn volume_error(error: FileError) -> Error {
    let Error { kind, message, .. } = error.into();
    Error::new(kind, message.replacen("/workspace/", "/", 1))
}
