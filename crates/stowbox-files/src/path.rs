//! Paths as a sandbox sees them, and the root that each one leads to.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::FileError;
use crate::relative::MAX_DEPTH;

/// Where a sandbox sees each folder.
const MOUNT_POINTS: [(&str, Root, &str); 4] = [
    ("/workspace", Root::Project, ""),
    ("/home/user", Root::Home, ""),
    ("/data", Root::Data, ""),
    ("/outbox", Root::Data, "outbox"),
];

/// A sandbox's link to its project, unless its home has something else of this name.
const PROJECT_LINK: &str = "/home/user/project";

/// Returns the part of an absolute path that is below the link to the project.
pub(crate) fn below_project_link(path: &Path) -> Option<&Path> {
    path.strip_prefix(PROJECT_LINK).ok()
}

/// One of a workspace's three folders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// The project, at `/workspace`.
    Project,
    /// The home folder, at `/home/user`.
    Home,
    /// Memory, sessions and mail, at `/data`.
    Data,
}

impl Root {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Project, Self::Home, Self::Data];

    /// Returns the folder's name in an export.
    pub fn name(self) -> &'static str {
        match self {
            Self::Project => "project",
            Self::Home => "home",
            Self::Data => "data",
        }
    }

    /// Returns where a sandbox sees the folder.
    pub fn mount_point(self) -> &'static Path {
        Path::new(match self {
            Self::Project => "/workspace",
            Self::Home => "/home/user",
            Self::Data => "/data",
        })
    }

    /// Splits an absolute path of a sandbox into its root and the rest, which may still hold `..`.
    pub(crate) fn split(path: &Path) -> Option<(Self, PathBuf)> {
        MOUNT_POINTS.iter().find_map(|(mount_point, root, below)| {
            Some((*root, Path::new(below).join(path.strip_prefix(mount_point).ok()?)))
        })
    }
}

/// A path in one of a workspace's folders, free of `.` and `..`.
///
/// It displays, and converts to a [`Path`], as the sandbox sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkspacePath {
    root: Root,
    relative: PathBuf,
    absolute: PathBuf,
}

impl WorkspacePath {
    /// Parses what a user typed. A relative path is under `/workspace`.
    pub fn parse(typed: impl AsRef<OsStr>) -> Result<Self, FileError> {
        let typed = typed.as_ref();
        if typed.as_bytes().contains(&0) {
            return Err(FileError::NulInPath { path: typed.into() });
        }
        let outside = || FileError::Outside { path: typed.into() };
        let (root, rest) =
            Root::split(&Root::Project.mount_point().join(typed)).ok_or_else(outside)?;
        let mut relative = PathBuf::new();
        for component in rest.components() {
            match component {
                Component::Normal(name) => relative.push(name),
                Component::ParentDir if !relative.pop() => return Err(outside()),
                _ => {}
            }
        }
        if relative.iter().count() > MAX_DEPTH {
            return Err(FileError::TooDeep { path: typed.into() });
        }
        Ok(Self::new(root, relative, typed))
    }

    fn new(root: Root, relative: PathBuf, typed: &OsStr) -> Self {
        let mut absolute: PathBuf = root.mount_point().iter().chain(&relative).collect();
        // A final slash says that a folder is meant, which `put` has to know.
        if typed.as_bytes().ends_with(b"/") && relative.file_name().is_some() {
            absolute.push("");
        }
        Self { root, relative, absolute }
    }

    /// For a path at or below `/home/user/project`, returns where it leads if that is the usual link.
    pub fn through_project_link(&self) -> Option<Self> {
        let relative = below_project_link(&self.absolute)?.iter().collect();
        Some(Self::new(Root::Project, relative, self.absolute.as_os_str()))
    }

    /// Returns the folder that holds the path.
    pub fn root(&self) -> Root {
        self.root
    }

    /// Returns the path below its root; it is empty for the root itself.
    pub fn relative(&self) -> &Path {
        &self.relative
    }
}

impl AsRef<Path> for WorkspacePath {
    fn as_ref(&self) -> &Path {
        &self.absolute
    }
}

impl FromStr for WorkspacePath {
    type Err = FileError;

    fn from_str(typed: &str) -> Result<Self, FileError> {
        Self::parse(typed)
    }
}

impl fmt::Display for WorkspacePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.absolute.display().fmt(f)
    }
}
