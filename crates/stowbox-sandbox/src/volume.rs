//! The files of a guest in a plain container, which cannot create namespaces or mount anything.
//!
//! The container starts with a fixed set of [`SharedVolume::mounts`] from one folder of the
//! keeper's, and the keeper fills them from its own side. Nothing that the guest can write is
//! opened here.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{StepContext, StepFailure};
use crate::spec::{Bind, GeneratedFile, Spec};

/// The kind of one of the container's mounts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MountKind {
    /// A folder that the guest can write.
    Writable,
    /// A read-only folder.
    Folder,
    /// A read-only file.
    File,
}

/// The keeper's side of the volume that it shares with a plain container.
#[derive(Debug)]
pub struct SharedVolume {
    folder: PathBuf,
    mounts: Vec<(&'static str, MountKind)>,
}

impl SharedVolume {
    /// The mounts that every plain container has.
    pub(crate) const FIXED_MOUNTS: [(&str, MountKind); 11] = [
        ("workspace", MountKind::Writable),
        ("home/user", MountKind::Writable),
        ("data", MountKind::Writable),
        ("tmp", MountKind::Writable),
        ("var/cache/stowbox", MountKind::Writable),
        ("inbox", MountKind::Folder),
        ("opt/skills", MountKind::Folder),
        ("opt/stowbox", MountKind::Folder),
        ("etc/stowbox", MountKind::Folder),
        ("etc/group", MountKind::File),
        ("etc/passwd", MountKind::File),
    ];

    /// `folder` must be on the same mount as every writable bind. `generated_folders` are more
    /// absolute paths that get read-only files.
    pub fn new(
        folder: impl Into<PathBuf>,
        generated_folders: impl IntoIterator<Item = &'static str>,
    ) -> Self {
        let generated = generated_folders
            .into_iter()
            .map(|path| (path.trim_start_matches('/'), MountKind::Folder));
        Self {
            folder: folder.into(),
            mounts: Self::FIXED_MOUNTS.into_iter().chain(generated).collect(),
        }
    }

    /// Returns the mounts. Each has the same path below the container's root and below `folder`.
    pub fn mounts(&self) -> Vec<(&'static str, MountKind)> {
        self.mounts.clone()
    }

    /// Creates the empty mount sources. Must be called before the container starts.
    pub fn make(&self) -> io::Result<()> {
        self.mounts.iter().try_for_each(|(name, kind)| {
            let path = self.folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
            let mode = match kind {
                MountKind::File => fs::write(&path, "").map(|()| 0o644)?,
                _ => fs::create_dir_all(&path).map(|()| 0o755)?,
            };
            // A volume passes on its set-group-id bit, which commands could not then copy.
            fs::set_permissions(&path, Permissions::from_mode(mode))
        })
    }

    /// Adds the binds and the files of `spec`. Symlinks are not supported.
    pub(crate) fn populate(&self, spec: &Spec) -> Result<(), StepFailure> {
        if let Some((path, _)) = spec.links.first() {
            return Err(no_mount()).step(format_args!("link {}", path.display()));
        }
        self.mount(&spec.binds)?;
        self.place(&spec.files)
    }

    /// Moves each writable folder into its mount, and copies anything else.
    pub(crate) fn mount(&self, binds: &[Bind]) -> Result<(), StepFailure> {
        binds.iter().try_for_each(|bind| {
            let mounted = self.find(&bind.target).and_then(|found| match found {
                (path, MountKind::Writable) if bind.is_writable() => {
                    move_into_mount(&bind.source, &path)
                }
                (path, MountKind::Folder) if !bind.is_writable() => {
                    copy(&fs::canonicalize(&bind.source)?, &path)
                }
                _ => Err(no_mount()),
            });
            mounted.step(format_args!("mount on {}", bind.target.display()))
        })
    }

    pub(crate) fn place(&self, files: &[GeneratedFile]) -> Result<(), StepFailure> {
        files.iter().try_for_each(|file| {
            let written = self.find(&file.path).and_then(|found| match found {
                // The file itself is mounted, so it must be written in kind.
                (path, MountKind::File) => fs::write(path, &file.content),
                (path, MountKind::Folder) => replace(&path, file),
                (_, MountKind::Writable) => Err(no_mount()),
            });
            written.step(format_args!("write {}", file.path.display()))
        })
    }

    /// Returns the keeper's path for `inside`, and the kind of mount that holds it.
    fn find(&self, inside: &Path) -> io::Result<(PathBuf, MountKind)> {
        let relative = inside.strip_prefix("/").map_err(|_| no_mount())?;
        let holds = |(name, kind): &&(&str, MountKind)| match kind {
            MountKind::Folder => {
                relative.starts_with(name) && !relative.iter().any(|it| it == "..")
            }
            _ => relative == Path::new(name),
        };
        let (_, kind) = self.mounts.iter().find(holds).ok_or_else(no_mount)?;
        Ok((self.folder.join(relative), *kind))
    }
}

fn no_mount() -> io::Error {
    io::Error::other("a container that may make no namespaces has no place for it")
}

/// Moves the content of `source` into `mounted`, and renames that to `source`. The mount follows
/// the rename.
fn move_into_mount(source: &Path, mounted: &Path) -> io::Result<()> {
    let before = fs::metadata(source)?;
    for entry in fs::read_dir(source)?.collect::<io::Result<Vec<_>>>()? {
        let (found, moved) = (entry.metadata()?, mounted.join(entry.file_name()));
        // Renaming a folder to another parent needs write permission on it.
        let is_closed = found.is_dir() && found.permissions().mode() & 0o200 == 0;
        if is_closed {
            fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
        }
        fs::rename(entry.path(), &moved)?;
        if is_closed {
            fs::set_permissions(moved, found.permissions())?;
        }
    }
    fs::rename(mounted, source)?;
    fs::File::open(source)?.set_modified(before.modified()?)?;
    fs::set_permissions(source, before.permissions())
}

/// Copies a tree, keeping whatever is already at the target.
fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(source)?.file_type();
    if kind.is_dir() {
        fs::create_dir_all(target)?;
        return fs::read_dir(source)?.try_for_each(|entry| {
            entry.and_then(|entry| copy(&entry.path(), &target.join(entry.file_name())))
        });
    }
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    match target.symlink_metadata() {
        Err(_) if kind.is_symlink() => symlink(fs::read_link(source)?, target),
        Err(_) if kind.is_file() => fs::copy(source, target).map(drop),
        _ => Ok(()),
    }
}

fn replace(path: &Path, file: &GeneratedFile) -> io::Result<()> {
    let temp = path.with_file_name(".new");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&temp, &file.content)?;
    let mode = if file.executable { 0o755 } else { 0o644 };
    fs::set_permissions(&temp, Permissions::from_mode(mode))?;
    fs::rename(temp, path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::Error;

    fn volume() -> (tempfile::TempDir, SharedVolume) {
        let folder = tempfile::tempdir().unwrap();
        let volume =
            SharedVolume::new(folder.path().join("volume"), ["/etc/codex", "/etc/claude-code"]);
        volume.make().unwrap();
        (folder, volume)
    }

    #[test]
    fn a_writable_folder_becomes_the_one_that_is_mounted() {
        let (folder, volume) = volume();
        let project = folder.path().join("project");
        fs::create_dir_all(project.join("closed")).unwrap();
        fs::write(project.join("closed/file"), "kept").unwrap();
        fs::set_permissions(project.join("closed"), Permissions::from_mode(0o555)).unwrap();
        let mounted = fs::metadata(volume.folder.join("workspace")).unwrap().ino();

        volume.mount(&[Bind::new(&project, "/workspace", true)]).unwrap();
        assert_eq!(fs::metadata(&project).unwrap().ino(), mounted);
        assert_eq!(fs::read_to_string(project.join("closed/file")).unwrap(), "kept");
        assert_eq!(fs::metadata(project.join("closed")).unwrap().mode() & 0o777, 0o555);
    }

    #[test]
    fn a_mounted_file_keeps_its_inode() {
        let (_folder, volume) = volume();
        let mounted = fs::File::open(volume.folder.join("etc/passwd")).unwrap();
        volume.place(&[GeneratedFile::new("/etc/passwd", "user")]).unwrap();
        assert_eq!(io::read_to_string(mounted).unwrap(), "user");
    }

    #[test]
    fn nothing_is_written_where_the_guest_writes_or_would_not_see_it() {
        let (_folder, volume) = volume();
        for path in ["/workspace/a", "/tmp", "/etc/pip.conf", "/inbox/../data/a", "inbox/a"] {
            let refusal = Error::from(volume.place(&[GeneratedFile::new(path, "")]).unwrap_err());
            assert!(format!("{refusal:?}").contains("no place for it"), "{path}: {refusal:?}");
        }
    }
}
