//! Detects changes in a folder that would make the user's own git run the agent's code.
//!
//! The folder is untrusted: it is read beneath one directory handle, and git never runs in it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::process::Runnable;
use crate::text::{printable, records};
use crate::{Error, HostGit, Result};

const VERSION: u32 = 1;
const MAX_FILE: u64 = 16 << 20;
/// The files of a git directory that can name a program, or another git directory.
const SENSITIVE: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];
/// The settings that point git at code or at more settings.
const PATH_SETTINGS: &str =
    r"^(core\.hookspath|core\.fsmonitor|include\.path|includeif\..*\.path)$";

/// A folder's hooks and git settings before a run. Store it, so that the comparison survives a
/// crash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookSnapshot {
    version: u32,
    /// Hooks and settings that live in the working tree.
    watched: BTreeSet<String>,
    found: Scan,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Scan {
    repositories: BTreeSet<String>,
    /// The digest of each sensitive file.
    files: BTreeMap<String, String>,
}

impl HookSnapshot {
    /// Scans `folder` before the agent starts.
    pub fn take(git: &HostGit, folder: &Path) -> Result<Self> {
        let folder = &folder.canonicalize().at(folder)?;
        let root = open(folder)?;
        let repositories = find_repositories(&root);
        let mut watched = BTreeSet::new();
        for dot_git in &repositories {
            let targets = referenced_paths(git, &folder.join(dot_git))?;
            let within = targets.iter().filter_map(|target| target.strip_prefix(folder).ok());
            // The agent cannot reach the folder's own `.git`.
            let within = within.filter(|path| !path.starts_with(".git"));
            watched.extend(within.map(|path| path.to_string_lossy().into_owned()));
        }
        let found = Scan::of(&root, &repositories, &watched);
        Ok(Self { version: VERSION, watched, found })
    }

    /// Scans again, and returns a warning for each risky change.
    pub fn warnings(&self, folder: &Path) -> Result<Vec<String>> {
        if self.version > VERSION {
            return Err(Error::NewerFormat { path: folder.to_owned(), version: self.version });
        }
        let root = open(folder)?;
        let now = Scan::of(&root, &find_repositories(&root), &self.watched);
        let new: Vec<_> = now.repositories.difference(&self.found.repositories).collect();
        let changed = (now.files.iter())
            .filter(|(path, digest)| self.found.files.get(*path) != Some(digest))
            .filter(|(path, _)| !new.iter().any(|dot_git| Path::new(path).starts_with(dot_git)));
        let new = new
            .iter()
            .map(|path| format!("{path} is new: git would run its hooks and obey its settings"));
        let changed = changed.map(|(path, _)| {
            format!("{path} has changed: git runs it as a hook or reads it as settings")
        });
        Ok(new.chain(changed).map(printable).collect())
    }
}

impl Scan {
    fn of(root: &Dir, repositories: &[PathBuf], watched: &BTreeSet<String>) -> Self {
        let mut pending: Vec<PathBuf> = watched.iter().map(PathBuf::from).collect();
        for dot_git in repositories.iter().filter(|path| *path != Path::new(".git")) {
            if root.symlink_metadata(dot_git).is_ok_and(|entry| entry.is_dir()) {
                pending.extend(SENSITIVE.map(|name| dot_git.join(name)));
            } else {
                pending.push(dot_git.clone());
            }
        }
        let mut files = BTreeMap::new();
        while let Some(path) = pending.pop() {
            match root.symlink_metadata(&path) {
                Ok(entry) if entry.is_dir() => {
                    pending.extend(children(root, &path).map(|(child, _)| child))
                }
                Ok(_) => {
                    drop(files.insert(path.to_string_lossy().into_owned(), digest(root, &path)))
                }
                Err(_) => {}
            }
        }
        let repositories =
            repositories.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        Self { repositories, files }
    }
}

fn open(folder: &Path) -> Result<Dir> {
    Dir::open_ambient_dir(folder, cap_std::ambient_authority()).at(folder)
}

/// Returns each entry of `folder`, and whether it is a folder. An unreadable folder has no entries.
fn children(root: &Dir, folder: &Path) -> impl Iterator<Item = (PathBuf, bool)> {
    let entries = root.read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    entries.map(move |entry| {
        (folder.join(entry.file_name()), entry.file_type().is_ok_and(|kind| kind.is_dir()))
    })
}

fn find_repositories(root: &Dir) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = pending.pop() {
        for (path, is_dir) in children(root, &folder) {
            if path.ends_with(".git") {
                found.push(path);
            } else if is_dir {
                pending.push(path);
            }
        }
    }
    found
}

/// Hashes the symlink's target, if `path` is one, and the file's mode and content.
fn digest(root: &Dir, path: &Path) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(root.read_link_contents(path).unwrap_or_default().as_os_str().as_encoded_bytes());
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    let read = root.open_with(path, &options).and_then(|file| {
        let entry = file.metadata()?;
        hasher.update(&entry.mode().to_le_bytes()).update(&entry.len().to_le_bytes());
        hasher.update_reader(file.take(MAX_FILE)).map(drop)
    });
    hasher.update(&[u8::from(read.is_ok())]).finalize().to_hex().to_string()
}

/// The files and folders, outside its git directory, that a repository runs or includes.
fn referenced_paths(git: &HostGit, dot_git: &Path) -> Result<Vec<PathBuf>> {
    let work_tree = dot_git.parent().unwrap_or(dot_git);
    // Reading settings runs no program.
    let ask = git.configured(dot_git).args([
        "config",
        "-z",
        "--type=path",
        "--get-regexp",
        PATH_SETTINGS,
    ]);
    let settings = ask.output(io::empty())?.stdout;
    let mut targets = Vec::new();
    for setting in records(&settings).map(String::from_utf8_lossy) {
        let Some((key, value)) = setting.split_once('\n').filter(|(_, value)| !value.is_empty())
        else {
            continue;
        };
        let target =
            normalized(&if key.starts_with("core.") { work_tree } else { dot_git }.join(value));
        // Husky's hooks, in `.husky/_`, call the scripts in `.husky`.
        targets
            .push(target.parent().filter(|_| target.ends_with("_")).unwrap_or(&target).to_owned());
    }
    let hooks = std::fs::read_dir(dot_git.join("hooks")).into_iter().flatten().flatten();
    let links = hooks.filter_map(|hook| hook.path().read_link().ok());
    targets.extend(links.map(|link| normalized(&dot_git.join("hooks").join(link))));
    targets.extend(dot_git.join("hooks").read_link().map(|link| normalized(&dot_git.join(link))));
    Ok(targets)
}

/// Resolves `..` in a path that need not exist.
fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
