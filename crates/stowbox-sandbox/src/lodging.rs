//! The files of a guest whose container may make no namespaces, and so can mount nothing.
//!
//! The container is started with a fixed set of [`Lodging::PLACES`] mounted from one folder of the
//! keeper's, and the keeper fills them from its own side. What the guest can write is never opened here.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::{Failure, Step};
use crate::spec::{Bind, File, Spec};

/// What the guest's container has at one of its paths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A folder that the guest can write.
    Writable,
    /// A folder that it can only read.
    Folder,
    /// One file that it can only read.
    File,
}

/// The keeper's side of those places.
#[derive(Debug)]
pub struct Lodging(PathBuf);

impl Lodging {
    /// Each has the same path below the container's root and below the keeper's folder.
    pub const PLACES: [(&str, Place); 14] = [
        ("workspace", Place::Writable),
        ("home/user", Place::Writable),
        ("data", Place::Writable),
        ("tmp", Place::Writable),
        ("var/cache/stowbox", Place::Writable),
        ("inbox", Place::Folder),
        ("opt/skills", Place::Folder),
        ("opt/stowbox", Place::Folder),
        ("etc/claude-code", Place::Folder),
        ("etc/codex", Place::Folder),
        ("etc/opencode", Place::Folder),
        ("etc/stowbox", Place::Folder),
        ("etc/group", Place::File),
        ("etc/passwd", Place::File),
    ];

    /// Names the keeper's folder, which must be on the mount of all that is to be written.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// Makes the places, empty. Call it before the container is started.
    pub fn make(&self) -> io::Result<()> {
        Self::PLACES.iter().try_for_each(|(name, place)| {
            let path = self.0.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
            let mode = match place {
                Place::File => fs::write(&path, "").map(|()| 0o644)?,
                _ => fs::create_dir_all(&path).map(|()| 0o755)?,
            };
            // A volume hands down its set-group-id bit, which commands could not then copy.
            fs::set_permissions(&path, Permissions::from_mode(mode))
        })
    }

    /// Puts in the binds and the files of `spec`. There is no place for its links.
    pub(crate) fn furnish(&self, spec: &Spec) -> Result<(), Failure> {
        if let Some((path, _)) = spec.links.first() {
            return Err(no_place()).step(format_args!("link {}", path.display()));
        }
        self.mount(&spec.binds)?;
        self.place(&spec.files)
    }

    /// A writable folder becomes the one that the guest has. Anything else is copied.
    pub(crate) fn mount(&self, binds: &[Bind]) -> Result<(), Failure> {
        binds.iter().try_for_each(|bind| {
            let mounted = self.find(&bind.target).and_then(|found| match found {
                (path, Place::Writable) if bind.is_writable() => take_over(&bind.source, &path),
                (path, Place::Folder) if !bind.is_writable() => {
                    copy(&fs::canonicalize(&bind.source)?, &path)
                }
                _ => Err(no_place()),
            });
            mounted.step(format_args!("mount on {}", bind.target.display()))
        })
    }

    pub(crate) fn place(&self, files: &[File]) -> Result<(), Failure> {
        files.iter().try_for_each(|file| {
            let written = self.find(&file.path).and_then(|found| match found {
                // The mount is of this very file, so it cannot be replaced.
                (path, Place::File) => fs::write(path, &file.content),
                (path, Place::Folder) => replace(&path, file),
                (_, Place::Writable) => Err(no_place()),
            });
            written.step(format_args!("write {}", file.path.display()))
        })
    }

    /// Returns the keeper's path for `inside`, and the kind of place that it is or is in.
    fn find(&self, inside: &Path) -> io::Result<(PathBuf, Place)> {
        let relative = inside.strip_prefix("/").map_err(|_| no_place())?;
        let holds = |(name, place): &&(&str, Place)| match place {
            Place::Folder => relative.starts_with(name) && !relative.iter().any(|it| it == ".."),
            _ => relative == Path::new(name),
        };
        let (_, place) = Self::PLACES.iter().find(holds).ok_or_else(no_place)?;
        Ok((self.0.join(relative), *place))
    }
}

fn no_place() -> io::Error {
    io::Error::other("a container that may make no namespaces has no place for it")
}

/// A mount follows its folder through a rename, so `mounted` takes the content and then the name.
fn take_over(source: &Path, mounted: &Path) -> io::Result<()> {
    let before = fs::metadata(source)?;
    for entry in fs::read_dir(source)?.collect::<io::Result<Vec<_>>>()? {
        let (found, moved) = (entry.metadata()?, mounted.join(entry.file_name()));
        // Only a folder that can be written can be given another parent.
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

/// What an earlier call has put there stays.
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

fn replace(path: &Path, file: &File) -> io::Result<()> {
    let draft = path.with_file_name(".new");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&draft, &file.content)?;
    let mode = if file.executable { 0o755 } else { 0o644 };
    fs::set_permissions(&draft, Permissions::from_mode(mode))?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::Error;

    fn lodging() -> (tempfile::TempDir, Lodging) {
        let folder = tempfile::tempdir().unwrap();
        let lodging = Lodging::new(folder.path().join("lodging"));
        lodging.make().unwrap();
        (folder, lodging)
    }

    #[test]
    fn a_writable_folder_becomes_the_one_that_is_mounted() {
        let (folder, lodging) = lodging();
        let project = folder.path().join("project");
        fs::create_dir_all(project.join("closed")).unwrap();
        fs::write(project.join("closed/file"), "kept").unwrap();
        fs::set_permissions(project.join("closed"), Permissions::from_mode(0o555)).unwrap();
        let mounted = fs::metadata(lodging.0.join("workspace")).unwrap().ino();

        lodging.mount(&[Bind::new(&project, "/workspace", true)]).unwrap();
        assert_eq!(fs::metadata(&project).unwrap().ino(), mounted);
        assert_eq!(fs::read_to_string(project.join("closed/file")).unwrap(), "kept");
        assert_eq!(fs::metadata(project.join("closed")).unwrap().mode() & 0o777, 0o555);
    }

    #[test]
    fn a_mounted_file_keeps_its_inode() {
        let (_folder, lodging) = lodging();
        let mounted = fs::File::open(lodging.0.join("etc/passwd")).unwrap();
        lodging.place(&[File::new("/etc/passwd", "user")]).unwrap();
        assert_eq!(io::read_to_string(mounted).unwrap(), "user");
    }

    #[test]
    fn nothing_is_written_where_the_guest_writes_or_would_not_see_it() {
        let (_folder, lodging) = lodging();
        for path in ["/workspace/a", "/tmp", "/etc/pip.conf", "/inbox/../data/a", "inbox/a"] {
            let refusal = Error::from(lodging.place(&[File::new(path, "")]).unwrap_err());
            assert!(format!("{refusal:?}").contains("no place for it"), "{path}: {refusal:?}");
        }
    }
}
